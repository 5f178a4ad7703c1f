// Resource limits, mlockall, and clients that follow a change of the segment's layout.
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <future>

#include "daemon/memory/sizing.h"
#include "tests/faults/harness/fault_test_daemon.h"
#include "tests/faults/harness/reference_model.h"
#include "tests/faults/harness/segment_probe.h"
#include "tests/faults/harness/suspended_readers.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

using testing::Each;
using testing::HasSubstr;

ProcessResult RunCommand(const FaultTestDaemon& daemon, std::vector<std::string> arguments,
                         const ChildOptions& options = {}) {
  arguments.insert(arguments.begin(), {GetProgramPath("larder"), "--dir", daemon.dir()});
  return RunProcess(arguments, {}, options);
}

ProcessResult SetMaxmemoryLive(const FaultTestDaemon& daemon, const std::string& maxmemory) {
  return RunCommand(daemon, {"config", "set", "maxmemory", maxmemory});
}

std::function<void()> MakeLimitSetter(int resource, std::uint64_t bytes) {
  return [=] {
    const rlimit limit{bytes, bytes};
    ::setrlimit(resource, &limit);
  };
}

TEST(LayoutGrowth, RunningReadersSeeNoMiss) {
  FaultTestDaemon daemon("4mb");
  Client client = daemon.Connect();
  std::vector<std::string> keys;
  for (int i = 0; i < 500; ++i)
    GetValueOrThrow(client.Set(keys.emplace_back(std::to_string(i)), "value"));
  const std::vector<std::string_view> key_views(keys.begin(), keys.end());
  const auto count_misses = [&](const std::stop_token& stop) {
    std::size_t miss_count = 0;
    std::vector<Fetched> results;
    do {
      miss_count += 3 * keys.size() - client.GetMany(key_views, results);
      client.Scan("", [&](std::string_view key) {
        miss_count -= (ReadValue(client, key) == "value" ? 1 : 0) + (client.Exists(key) ? 1 : 0);
        return true;
      });
    } while (!stop.stop_requested());
    return miss_count;
  };
  std::stop_source stop;
  auto first = std::async(std::launch::async, count_misses, stop.get_token());
  auto second = std::async(std::launch::async, count_misses, stop.get_token());
  for (const char* maxmemory : {"8mb", "16mb", "32mb", "48mb"}) {
    EXPECT_EQ(SetMaxmemoryLive(daemon, maxmemory).status, 0);
  }
  stop.request_stop();
  EXPECT_EQ(first.get() + second.get(), 0);
}

TEST(LayoutGrowth, ReadersFindAValueBeyondTheirMappingWithoutTheDaemon) {
  FaultTestDaemon daemon("4mb");
  Client client = daemon.Connect();
  GetValueOrThrow(client.Set("key", MakeValue("key", 1, 100'000)));
  const View view = client.GetView("key").value();
  const SegmentProbe probe(daemon.segment_path());
  const std::uint64_t mapped_bytes = probe.view().layout.mapped_bytes();
  SuspendedReaders readers(client, "key");

  ASSERT_EQ(SetMaxmemoryLive(daemon, "48mb").status, 0);
  // The filler overwrites the old index.
  GetValueOrThrow(client.Set("filler", std::string(mapped_bytes, '\xFF')));
  GetValueOrThrow(client.Set("key", MakeValue("key", 2, 100'000)));
  ASSERT_GT(probe.Find("key").value_offset(), mapped_bytes);
  daemon.Kill();
  EXPECT_THAT(readers.Resume(), Each("version 2"));
  EXPECT_TRUE(std::string_view(view.data(), view.size()) == MakeValue("key", 1, 100'000));
  const View later = client.GetView("key").value();
  EXPECT_TRUE(std::string_view(later.data(), later.size()) == MakeValue("key", 2, 100'000));
}

struct LimitCase {
  int resource;
  std::string option;
  std::uint64_t daemon_bytes;  // Suffices for a maxmemory of 32 MiB.
  std::uint64_t client_bytes;
};

void PrintTo(const LimitCase& limit, std::ostream* out) { *out << limit.option; }

class WithoutSanitizer : public testing::Test {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "sanitizers reserve terabytes of address space";
#endif
  }
};

class ResourceLimit : public WithoutSanitizer, public testing::WithParamInterface<LimitCase> {};

TEST_P(ResourceLimit, DaemonStartsAndServes) {
  FaultTestDaemon daemon("32mb");
  daemon.options().child.prepare = MakeLimitSetter(GetParam().resource, GetParam().daemon_bytes);
  daemon.Start();
  Client client = daemon.Connect();
  for (int i = 0; i < 24; ++i)
    GetValueOrThrow(client.Set(std::to_string(i), std::string(kMiB, 'v')));
  EXPECT_EQ(daemon.GetStat("keys"), 24);
}

TEST_P(ResourceLimit, ClientOfAnUnlimitedDaemonWritesAndReads) {
  const FaultTestDaemon daemon("32mb");
  const ChildOptions limited{.prepare =
                                 MakeLimitSetter(GetParam().resource, GetParam().client_bytes)};
  EXPECT_EQ(RunCommand(daemon, {"set", "key", "value"}, limited).errors, "");
  EXPECT_EQ(RunCommand(daemon, {"get", "key"}, limited).output, "value");
}

TEST_P(ResourceLimit, CheckAndStartBothFailAndNameTheLimit) {
  FaultTestDaemon daemon("32mb");
  daemon.Kill();
  const std::uint64_t limit = GetParam().resource == RLIMIT_FSIZE ? 64 * kMiB : 256 * kMiB;
  for (const bool check_only : {true, false}) {
    std::vector<std::string> command{GetProgramPath("larderd"), "--dir", daemon.dir(),
                                     "--maxmemory", "32mb"};
    if (check_only) command.emplace_back("--check");
    const ProcessResult result =
        RunProcess(command, {}, {.prepare = MakeLimitSetter(GetParam().resource, limit)});
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.errors, HasSubstr(GetParam().option));
  }
}

INSTANTIATE_TEST_SUITE_P(, ResourceLimit,
                         testing::Values(LimitCase{RLIMIT_AS, "ulimit -v", kGiB, 256 * kMiB},
                                         LimitCase{RLIMIT_DATA, "ulimit -d", kGiB, 32 * kMiB},
                                         LimitCase{RLIMIT_FSIZE, "ulimit -f", 128 * kMiB, kMiB}),
                         [](const auto& info) { return info.param.option.substr(8); });

using LimitedProcess = WithoutSanitizer;

TEST_F(LimitedProcess, ClientErrorNamesTheLimit) {
  const FaultTestDaemon daemon("48mb");
  for (const auto& [resource, bytes, option] :
       {std::tuple{RLIMIT_AS, 128 * kMiB, "ulimit -v"}, {RLIMIT_FSIZE, 64 * kKiB, "ulimit -f"}}) {
    const ProcessResult result =
        RunCommand(daemon, {"get", "key"}, {.prepare = MakeLimitSetter(resource, bytes)});
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.errors, HasSubstr(option));
  }
}

TEST_F(LimitedProcess, CheckAccountsForAnExistingLargerSegment) {
  FaultTestDaemon daemon("48mb");
  daemon.Kill();
  const ProcessResult result = RunProcess(
      {GetProgramPath("larderd"), "--dir", daemon.dir(), "--maxmemory", "4mb", "--check"}, {},
      {.prepare = MakeLimitSetter(RLIMIT_FSIZE, 64 * kMiB)});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.errors, HasSubstr("ulimit -f"));
}

TEST_F(LimitedProcess, DaemonRejectsMaxmemoryAboveItsLimit) {
  FaultTestDaemon daemon("4mb");
  daemon.options().child.prepare = MakeLimitSetter(RLIMIT_FSIZE, 128 * kMiB);
  daemon.Start();
  EXPECT_EQ(SetMaxmemoryLive(daemon, "16mb").status, 0);
  EXPECT_THAT(SetMaxmemoryLive(daemon, "48mb").errors, HasSubstr("ulimit -f"));
  EXPECT_EQ(daemon.GetStat("maxmemory"), 16 * kMiB);
}

TEST_F(LimitedProcess, ClientThatCannotMapAGrownLayoutMissesUntilItCan) {
  const FaultTestDaemon daemon("4mb");
  GetValueOrThrow(daemon.Connect().Set("key", "value"));
  ChildProcess reader = ChildProcess::Fork([&] {
    const Client client = daemon.Connect();
    if (SetMaxmemoryLive(daemon, "48mb").status != 0) return 2;
    rlimit limit{0, RLIM_INFINITY};
    ::setrlimit(RLIMIT_AS, &limit);
    const bool hit_while_limited = client.Exists("key");
    limit.rlim_cur = RLIM_INFINITY;
    ::setrlimit(RLIMIT_AS, &limit);
    return !hit_while_limited && ReadValue(client, "key") == "value" ? 0 : 1;
  });
  EXPECT_EQ(reader.Wait(), 0) << reader.GetErrors();
}

TEST_F(LimitedProcess, MlockallPopulatesAtMostTheLayoutAndTheDaemonReleasesIt) {
  constexpr int kNotPermitted = 77;
  const FaultTestDaemon daemon("8mb");
  ChildProcess child = ChildProcess::Fork([&] {
    // Bounds what mlockall can populate, even if the client maps too much.
    MakeLimitSetter(RLIMIT_AS, 2 * kGiB)();
    Client client = daemon.Connect();
    GetValueOrThrow(client.Set("key", "value"));
    if (::mlockall(MCL_CURRENT | MCL_FUTURE) != 0) return kNotPermitted;
    std::puts("locked");
    std::getchar();
    return ReadValue(client, "key") == "value" ? 0 : 1;
  });
  if (!child.WaitForOutput("locked") && child.Wait() == kNotPermitted) {
    GTEST_SKIP() << "mlockall needs CAP_IPC_LOCK";
  }
  EXPECT_LE(SegmentProbe(daemon.segment_path()).GetResidentBytes(),
            ComputeLayout(8 * kMiB).mapped_bytes());
  EXPECT_TRUE(WaitUntil([&] { return daemon.GetStat("segment_resident_bytes") < 2 * kMiB; }));
  child.CloseInput();
  EXPECT_EQ(child.Wait(), 0) << child.GetErrors();
}

}  // namespace
}  // namespace larder::test
