// Clients that are killed, stall, fork, overload the daemon or run in containers.
#include <gmock/gmock.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <fstream>
#include <thread>

#include "tests/faults/harness/fault_test_daemon.h"
#include "tests/faults/harness/reference_model.h"
#include "tests/faults/harness/segment_probe.h"
#include "tests/faults/harness/suspended_readers.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::AnyOf;
using testing::HasSubstr;

// For code in a child process, where a gtest failure would not be reported.
void Require(bool condition, const std::string& action) {
  if (!condition) ThrowErrno("failed to " + action);
}

std::size_t CountMappedChannels(FaultTestDaemon& daemon) {
  std::ifstream maps("/proc/" + std::to_string(daemon.process().pid()) + "/maps");
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) {
    count += line.contains("larder-channel") ? 1 : 0;
  }
  return count;
}

constexpr std::size_t kLargeBytes = 5 * kMiB;  // Two values of this size exceed maxmemory.
constexpr int kLargeChunkCount = 161;

struct Interruption {
  std::string name;
  std::string point;
  int occurrence;
  std::size_t value_bytes;
  bool may_apply;
};

void PrintTo(const Interruption& interruption, std::ostream* out) { *out << interruption.point; }

class Writer : public testing::TestWithParam<Interruption> {
 protected:
  void SetUp() override { model.Set("key", 100); }

  ChildProcess StartWriter(int signal) {
    return ChildProcess::Fork([&] {
      Client client = daemon.Connect();
      FaultPlan::GetForProcess().Arm(GetParam().point, signal, GetParam().occurrence);
      GetValueOrThrow(client.Set("key", MakeValue("key", 1000, GetParam().value_bytes)));
      return 0;
    });
  }

  void ExpectOthersServed() {
    for (int i = 0; i < 100; ++i) model.Set("other" + std::to_string(i), 100);
    EXPECT_THAT(DescribeKeyState(client, "key"),
                AnyOf("version 1", GetParam().may_apply ? "version 1000" : "version 1"));
  }

  FaultTestDaemon daemon;
  Client client = daemon.Connect();
  ReferenceModel model{client};
};

TEST_P(Writer, KilledLeavesCompleteValueAndLeaksNothing) {
  ASSERT_EQ(StartWriter(SIGKILL).Wait(), kKilledStatus);
  ExpectOthersServed();
  EXPECT_TRUE(WaitUntil([&] { return CountMappedChannels(daemon) == 1; }));
  EXPECT_EQ(daemon.GetStat("connected_clients"), 1);
  model.Delete("key");
  EXPECT_LT(daemon.GetStat("used_memory"), 64 * kKiB);
  model.Set("large", kLargeBytes);
  EXPECT_EQ(model.FindMismatches(), "");
}

TEST_P(Writer, PausedBlocksNoClientAndFinishesAfterRestart) {
  ChildProcess writer = StartWriter(SIGSTOP);
  ASSERT_TRUE(WaitUntilStopped(writer));
  ExpectOthersServed();
  daemon.Restart();
  ExpectOthersServed();
  writer.Resume();
  EXPECT_EQ(writer.Wait(), 0) << writer.GetErrors();
  EXPECT_EQ(DescribeKeyState(client, "key"), "version 1000");
}

INSTANTIATE_TEST_SUITE_P(
    , Writer,
    testing::ValuesIn(std::vector<Interruption>{
        {"BeforePublishing", "send.filled", 1, 100, false},
        {"BeforeNotifying", "send.published", 1, 100, true},
        {"ReservingMemory", "send.published", 1, kLargeBytes, false},
        {"InsideChunk", "send.filled", 40, kLargeBytes, false},
        {"Halfway", "send.piece", kLargeChunkCount / 2, kLargeBytes, false},
        {"BeforeCommitting", "send.piece", kLargeChunkCount, kLargeBytes, false},
        {"Committing", "send.published", kLargeChunkCount + 2, kLargeBytes, true},
    }),
    [](const auto& info) { return info.param.name; });

TEST(StalledWriter, LosesReservationAndGetsError) {
  FaultTestDaemon daemon;
  Client client = daemon.Connect();
  GetValueOrThrow(client.Set("key", "old"));
  const std::string large(kLargeBytes, 'v');
  ChildProcess writer = ChildProcess::Fork([&] {
    FaultPlan::GetForProcess().Arm("send.piece", SIGSTOP, kLargeChunkCount / 2);
    GetValueOrThrow(client.Set("key", large));
    return 0;
  });
  ASSERT_TRUE(WaitUntilStopped(writer));
  EXPECT_TRUE(WaitUntil([&] { return client.Set("other", large).has_value(); }));
  writer.Resume();
  EXPECT_NE(writer.Wait(), 0);
  EXPECT_THAT(writer.GetErrors(), HasSubstr("stalled during a large write"));
  EXPECT_EQ(ReadValue(client, "key"), "old");
}

TEST(Reader, PausedOrKilledAtAnyStepRetainsNoMemory) {
  FaultTestDaemon daemon;
  Client client = daemon.Connect();
  ReferenceModel model(client);
  model.Set("key", kLargeBytes);
  {
    const SuspendedReaders readers(client, "key");
    model.Delete("key");
    model.Set("other", kLargeBytes);
  }
  model.Delete("other");
  EXPECT_TRUE(WaitUntil([&] { return daemon.GetStat("segment_resident_bytes") < 2 * kMiB; }));
  EXPECT_TRUE(WaitUntil([&] { return CountMappedChannels(daemon) == 1; }));
}

TEST(Fork, WithThreadsRunningLeavesParentAndChildrenWorking) {
  FaultTestDaemon daemon;
  Client client = daemon.Connect();
  GetValueOrThrow(client.Set("shared", MakeValue("shared", 1, 3000)));
  std::atomic<std::int64_t> acknowledged = 0;
  std::vector<std::jthread> threads;
  const auto start_loop = [&](auto work) {
    threads.emplace_back([work](const std::stop_token& stop) {
      while (!stop.stop_requested()) work();
    });
  };
  start_loop([&] { EXPECT_EQ(GetValueOrThrow(client.Increment("parent")), ++acknowledged); });
  start_loop([&] { GetValueOrThrow(client.Set("shared", MakeValue("shared", 1, 100'000))); });
  start_loop([&] { EXPECT_EQ(DescribeKeyState(daemon.Connect(), "shared"), "version 1"); });

  constexpr int kRounds = 25;
  for (int round = 0; round < kRounds; ++round) {
    ChildProcess reader = ChildProcess::Fork(
        [&] { return DescribeKeyState(client, "shared") == "version 1" ? 0 : 1; });
    ChildProcess writer = ChildProcess::Fork([&] { return client.Increment("children") ? 0 : 1; });
    ChildProcess closing_child = ChildProcess::Fork([&] {
      const Client closed = std::move(client);
      return 0;
    });
    ChildProcess exiting_child = ChildProcess::Fork([] { return 0; });
    ChildProcess program = ChildProcess::Spawn({"true"});
    for (ChildProcess* child : {&reader, &writer, &closing_child, &exiting_child, &program}) {
      ASSERT_EQ(child->Wait(), 0) << child->GetErrors();
    }
  }
  threads.clear();
  EXPECT_EQ(ReadValue(client, "children"), std::to_string(kRounds));
  EXPECT_EQ(GetValueOrThrow(client.Increment("parent", 0)), acknowledged);
  EXPECT_TRUE(WaitUntil([&] { return daemon.GetStat("connected_clients") == 1; }));
}

TEST(Fork, ChildrenDoNotKeepTheirParentsConnectionOpen) {
  FaultTestDaemon daemon;
  std::optional<Client> client = daemon.Connect();
  ChildProcess idle_child = ChildProcess::Fork([] { return ::pause(); });
  ChildProcess program = ChildProcess::Spawn({"cat"});
  ASSERT_EQ(daemon.GetStat("connected_clients"), 1);
  client.reset();
  EXPECT_TRUE(WaitUntil([&] { return daemon.GetStat("connected_clients") == 0; }));
  EXPECT_TRUE(idle_child.IsRunning() && program.IsRunning());
}

constexpr int kContainerNamespaces =
    CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWTIME | CLONE_NEWIPC | CLONE_NEWNET;

// Runs `body` as PID 1, with clocks 1,000 hours ahead, in a root that contains only /cache.
int RunInContainer(const fs::path& root, const fs::path& dir, const std::function<int()>& body) {
  Require(::unshare(kContainerNamespaces) == 0, "unshare");
  Require(static_cast<bool>(std::ofstream("/proc/self/timens_offsets")
                            << "monotonic 3600000 0\nboottime 3600000 0\n"
                            << std::flush),
          "offset the clocks");
  fs::create_directory(root / "cache");
  Require(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
              ::mount(dir.c_str(), (root / "cache").c_str(), nullptr, MS_BIND, nullptr) == 0 &&
              ::chroot(root.c_str()) == 0 && ::chdir("/") == 0,
          "change the root");
  if (::fork() == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    return body();
  }
  int status = 0;
  ::wait(&status);
  return status == 0 ? 0 : 1;
}

TEST(Container, WithOnlyTheRuntimeDirectoryReadsWritesAndReconnects) {
  if (ChildProcess::Fork([] { return ::unshare(kContainerNamespaces); }).Wait() != 0) {
    GTEST_SKIP() << "creating namespaces needs root";
  }
  FaultTestDaemon daemon;
  GetValueOrThrow(daemon.Connect().Set("outside", "value", {.ttl = 1h}));
  const TempDir root;
  ChildProcess container = ChildProcess::Fork([&] {
    return RunInContainer(root.path(), daemon.dir(), [] {
      Require(::getpid() == 1 && !fs::exists("/dev/shm"), "leave the host");
      Client client = GetValueOrThrow(Client::Open("/cache", {kTestTimeout}));
      Require(client.Ttl("outside") > 50min && client.Ttl("outside") < 70min, "read a TTL");
      GetValueOrThrow(client.Set("brief", "value", {.ttl = 20ms}));
      Require(WaitUntil([&] { return !client.Exists("brief"); }), "see a key expire");
      std::puts("ready");
      std::getchar();
      GetValueOrThrow(client.Set("inside", ReadValue(client, "outside").value(), {.ttl = 1h}));
      std::puts("written");
      return ::pause();
    });
  });
  ASSERT_TRUE(container.WaitForOutput("ready")) << container.GetErrors();
  daemon.Start();
  container.CloseInput();
  ASSERT_TRUE(container.WaitForOutput("written")) << container.GetErrors();
  container.Kill();
  EXPECT_TRUE(WaitUntil([&] { return daemon.GetStat("connected_clients") == 0; }));
  const Client client = daemon.Connect();
  EXPECT_EQ(ReadValue(client, "inside"), "value");
  EXPECT_GT(client.Ttl("inside"), 50min);
  EXPECT_LE(client.Ttl("inside"), 1h);
}

TEST(ManyClients, ThousandProcessesAreServedAcrossDaemonKill) {
  constexpr int kProcesses = 1000;
  FaultTestDaemon daemon;
  Client client = daemon.Connect();
  const auto wait_for_count = [&](int count) {
    return WaitUntil([&] { return ReadValue(client, "count") == std::to_string(count); });
  };
  ChildProcess parent = ChildProcess::Fork([&] {
    for (int i = 0; i < kProcesses; ++i) {
      if (::fork() != 0) continue;
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      GetValueOrThrow(client.Increment("count"));
      std::getchar();
      GetValueOrThrow(client.Increment("count"));
      return 0;
    }
    int failures = 0;
    for (int status = 0; ::wait(&status) > 0;) failures += status != 0 ? 1 : 0;
    return std::min(failures, 1);
  });
  ASSERT_TRUE(wait_for_count(kProcesses)) << parent.GetErrors();
  EXPECT_EQ(daemon.GetStat("connected_clients"), kProcesses + 1);
  daemon.Start();
  parent.CloseInput();
  EXPECT_EQ(parent.Wait(), 0) << parent.GetErrors();
  EXPECT_TRUE(wait_for_count(2 * kProcesses));
  EXPECT_TRUE(WaitUntil([&] { return CountMappedChannels(daemon) <= 1; }));
}

TEST(ManyClients, ConnectionOverLimitIsRejectedUntilAClientDisconnects) {
  rlimit file_limit{};
  ::getrlimit(RLIMIT_NOFILE, &file_limit);
  if (file_limit.rlim_max < kMaxClients + 100)
    GTEST_SKIP() << "the hard limit on open files is too low";
  file_limit.rlim_cur = file_limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &file_limit);

  const FaultTestDaemon daemon;
  std::vector<Client> clients;
  while (clients.size() < kMaxClients) clients.push_back(daemon.Connect());
  EXPECT_TRUE(WaitUntil([&] {
    const Result<Client> extra = Client::Open(daemon.dir(), {50ms});
    return GetErrorCode(extra) == ErrorCode::kUnavailable &&
           extra.error().message.contains("limit of 4096 clients");
  }));
  for (Client& client : clients) GetValueOrThrow(client.Increment("count"));
  clients.pop_back();
  EXPECT_EQ(ReadValue(daemon.Connect(), "count"), "4096");
}

// Overwrites `key` in full batches until it is killed.
ChildProcess StartWriteFlood(Client& client, const std::string& key) {
  ChildProcess writer = ChildProcess::Fork([&] {
    const std::vector<Write> writes(10'000, Write::Increment(key, 1));
    while (client.Apply(writes).back()) {
    }
    return 1;
  });
  EXPECT_TRUE(WaitUntil([&] { return client.Exists(key); }));
  return writer;
}

TEST(WriteFlood, DoesNotStarveOtherClients) {
  const FaultTestDaemon daemon;
  Client client = daemon.Connect();
  ChildProcess first = StartWriteFlood(client, "first");
  ChildProcess second = StartWriteFlood(client, "second");
  const std::optional<std::string> before = ReadValue(client, "first");
  for (int i = 1; i <= 50; ++i) {
    // A new connection each time, so that the handshake is also tested.
    ASSERT_EQ(GetValueOrThrow(daemon.Connect().Increment("modest")), i);
  }
  EXPECT_TRUE(WaitUntil([&] { return ReadValue(client, "first") != before; }));
  EXPECT_TRUE(first.IsRunning() && second.IsRunning());
}

TEST(WriteFlood, InSameBucketDoesNotStarveLargeRead) {
  const FaultTestDaemon daemon("32mb");
  Client client = daemon.Connect();
  const SegmentProbe probe(daemon.segment_path());
  ReferenceModel(client).Set("large", 16 * kMiB);
  ChildProcess other_client =
      StartWriteFlood(client, probe.FindKeyWithHome("busy", probe.GetHomeBucket("large")));
  ChildProcess reader = ChildProcess::Fork([&] {
    for (int i = 0; i < 10; ++i)
      Require(DescribeKeyState(client, "large") == "version 1", "read the complete value");
    return 0;
  });
  EXPECT_EQ(reader.Wait(), 0) << reader.GetErrors();
  EXPECT_TRUE(other_client.IsRunning());
}

}  // namespace
}  // namespace larder::test
