// Reads from client processes of a real larderd.
#include <gmock/gmock.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <iostream>
#include <random>

#include "tests/support/daemon_process.h"
#include "tests/support/local_cache.h"
#include "tests/support/seed.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

// After this call, any system call but exit_group kills the process.
void ForbidSystemCalls() {
  std::array<sock_filter, 4> filter{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
  }};
  const sock_fprog program{filter.size(), filter.data()};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    ThrowErrno("cannot install a seccomp filter");
  }
}

// Runs `reads` in a process that may make no system call, and returns its exit status.
int RunWithoutSystemCalls(const DaemonProcess& daemon, const std::function<bool(Client&)>& reads) {
  return *ChildProcess::Fork([&]() -> int {
            Client client = OpenOrThrow(daemon.dir());
            ForbidSystemCalls();
            ::_exit(reads(client) ? 0 : 1);
          }).Wait();
}

TEST(DirectReadTest, AHitMakesNoSystemCall) {
  for (const char* policy : {"allkeys-lru", "allkeys-lfu"}) {
    DaemonProcess daemon({"--maxmemory", "8mb", "--maxmemory-policy", policy});
    Client writer = OpenOrThrow(daemon.dir());
    ASSERT_TRUE(writer.Set("small", "value", {.ttl = 1h}));
    ASSERT_TRUE(writer.Set("large", std::string(kMiB, 'x')));
    std::string value(kMiB, '\0');
    const std::array<std::string_view, 2> keys = {"small", "absent"};
    std::vector<Fetched> results(keys.size());
    EXPECT_EQ(RunWithoutSystemCalls(daemon,
                                    [&](Client& client) {
                                      bool succeeded = client.Get("large", value);
                                      for (int i = 0; i < 100'000 && succeeded; ++i) {
                                        succeeded = client.Get("small", value) &&
                                                    value == "value" &&
                                                    client.GetMany(keys, results) == 1 &&
                                                    client.Ttl("small") && !client.Exists("absent");
                                      }
                                      return succeeded;
                                    }),
              0);
    // Verifies the filter: a client's first write makes a system call to wake the daemon.
    EXPECT_EQ(RunWithoutSystemCalls(daemon, [](Client& client) { return !!client.Set("a", "b"); }),
              128 + SIGSYS);
  }
}

TEST(DirectReadTest, ReadsAndExpiryWorkWhileTheDaemonIsPaused) {
  DaemonProcess daemon({"--maxmemory", "8mb"});
  Client client = OpenOrThrow(daemon.dir());
  Client default_client = OpenOrThrow(daemon.dir(), {});
  ASSERT_TRUE(client.Set("lasting", "value"));
  ASSERT_TRUE(client.Set("brief", "value", {.ttl = 200ms}));
  daemon.Pause();
  EXPECT_TRUE(WaitUntil([&] { return !client.Exists("brief"); }));

  const Result<void> result = default_client.Set("lasting", "other");
  ASSERT_FALSE(result);
  EXPECT_EQ(result.error().code, ErrorCode::kUnavailable);
  EXPECT_THAT(result.error().message, HasSubstr("2000 ms"));
  std::string value;
  EXPECT_TRUE(client.Get("lasting", value));

  daemon.Resume();
  ASSERT_TRUE(WaitUntil([&] { return default_client.Set("later", "value").has_value(); }));
  EXPECT_TRUE(client.Get("lasting", value));
  EXPECT_EQ(value, "value");
}

constexpr int kPermanentKeys = 200;
constexpr int kFloodKeys = 150'000;

// Returns 0, or the number of the check that failed.
int ReadUntilDone(const std::filesystem::path& dir, std::uint64_t seed) {
  const Client client = OpenOrThrow(dir);
  std::mt19937_64 random(seed);
  std::array<std::uint64_t, kPermanentKeys> latest_versions{};
  std::string value;
  std::cout << "reading" << std::flush;
  while (!client.Exists("done")) {
    const std::uint64_t key_index = random() % kPermanentKeys;
    const std::string key = "permanent:" + std::to_string(key_index);
    if (!client.Get(key, value)) return 1;
    const std::optional<std::uint64_t> version = CheckValue(key, value);
    if (!version) return 2;
    if (*version < std::exchange(latest_versions[key_index], *version)) return 3;
    const std::string flood_key = "flood:" + std::to_string(random() % kFloodKeys);
    if (client.Get(flood_key, value) && !CheckValue(flood_key, value)) return 4;
  }
  return std::ranges::max(latest_versions) > 0 ? 0 : 5;
}

TEST(DirectReadTest, ReadersSeeNoWrongByteOrFalseMissThroughOverwriteEvictionAndGrowth) {
  const std::uint64_t seed = GetTestSeed();
  DaemonProcess daemon({"--maxmemory", "8mb", "--maxmemory-policy", "volatile-lru"});
  Client writer = OpenOrThrow(daemon.dir());
  std::mt19937_64 random(seed);
  const auto overwrite = [&](std::uint64_t key_index, std::uint64_t version) {
    const std::string key = "permanent:" + std::to_string(key_index % kPermanentKeys);
    const std::size_t max_size = random() % 200 == 0 ? 100'000 : 1500;
    return writer.Set(key, MakeValue(key, version, 16 + random() % max_size));
  };
  for (int key_index = 0; key_index < kPermanentKeys; ++key_index)
    ASSERT_TRUE(overwrite(key_index, 0));

  std::vector<ChildProcess> readers;
  for (int i = 1; i <= 2; ++i) {
    readers.push_back(ChildProcess::Fork([&] { return ReadUntilDone(daemon.dir(), seed + i); }));
    ASSERT_TRUE(readers.back().WaitForOutput("reading"));
  }
  for (int key_index = 0; key_index < kFloodKeys; key_index += 50) {
    std::array<std::array<std::string, 2>, 50> pairs;
    std::vector<Write> writes;
    for (auto& [key, value] : pairs) {
      key = "flood:" + std::to_string(key_index + writes.size());
      value = MakeValue(key, 0, 16 + random() % 100);
      writes.push_back(Write::Set(key, value, {.ttl = 1h}));
    }
    for (const auto& result : writer.Apply(writes)) ASSERT_TRUE(result);
    for (int i = 0; i < 5; ++i) ASSERT_TRUE(overwrite(random(), key_index + 1));
  }
  int remaining_flood_count = 0;
  writer.Scan("flood:", [&](std::string_view) { return ++remaining_flood_count > 0; });
  EXPECT_LT(remaining_flood_count, kFloodKeys * 2 / 3);
  ASSERT_TRUE(writer.Set("done", ""));
  for (ChildProcess& reader : readers) EXPECT_EQ(reader.Wait(), 0) << reader.GetErrors();
}

TEST(DirectReadTest, SocketStaysAccessibleDuringARestartWithAStrictUmask) {
  if (::geteuid() != 0) GTEST_SKIP() << "acting as other users needs root";
  DaemonProcess daemon({"--maxmemory", "8mb", "--read-group", "61000"},
                       {.child = {.prepare = [] { ::umask(077); }}});
  ChildProcess access_checker = ChildProcess::Fork(
      [&] {
        std::cout << "checking" << std::flush;
        while (::access((daemon.dir() / kDataSocketName).c_str(), W_OK) == 0 || errno == ENOENT) {
        }
        return 1;
      },
      {.user = Credentials{61000, 61000}});
  ASSERT_TRUE(access_checker.WaitForOutput("checking"));
  for (int i = 0; i < 10; ++i) daemon.Restart();
  EXPECT_TRUE(access_checker.IsRunning());
}

TEST(DirectReadTest, GroupsDecideWhoReadsAndWhoWrites) {
  if (::geteuid() != 0) GTEST_SKIP() << "acting as other users needs root";
  DaemonProcess daemon({"--maxmemory", "8mb", "--read-group", "61001", "--write-group", "61002"});
  ASSERT_TRUE(OpenOrThrow(daemon.dir()).Set("key", "value"));
  const auto run_with_groups = [&](const std::vector<gid_t>& groups) {
    ChildProcess child = ChildProcess::Fork(
        [&] {
          Client client = OpenOrThrow(daemon.dir());
          const Result<void> written = client.Set("other", "value");
          std::cerr << (client.Exists("key") ? "read; " : "missed; ")
                    << (written ? "wrote" : written.error().message);
          return 0;
        },
        {.user = Credentials{61000, 61000, groups}});
    child.Wait();
    return child.GetErrors();
  };
  EXPECT_THAT(run_with_groups({}),
              HasSubstr("user 61000 may not read this cache; add that user to group 61001"));
  EXPECT_THAT(run_with_groups({61001}),
              HasSubstr("read; permission denied: user 61000 may not write"));
  EXPECT_EQ(run_with_groups({7, 61002}), "read; wrote");
}

}  // namespace
}  // namespace larder::test
