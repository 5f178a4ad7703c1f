// Client behaviour while the upstream or the daemon is slow or unavailable.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <larder/binding.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <fstream>
#include <future>

#include "proto/ipc/upstream_call.h"
#include "tests/daemon/frontends/upstream/host.h"
#include "tests/support/redis_process.h"
#include "tests/support/results.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;

// Runs `action` once, after this thread has sent a request and before it waits for the response.
class FirstWaitCallback final : public WaitObserver {
 public:
  explicit FirstWaitCallback(std::function<void()> action) : action_(std::move(action)) {}

  bool KeepWaiting() noexcept override {
    if (action_) std::exchange(action_, {})();
    return true;
  }

 private:
  std::function<void()> action_;
};

// Returns 0 if `process` has no thread named `thread_name`.
pid_t FindThreadByName(pid_t process, std::string_view thread_name) {
  const std::string threads = "/proc/" + std::to_string(process) + "/task";
  for (const auto& thread : std::filesystem::directory_iterator(threads)) {
    std::string name;
    std::ifstream(thread.path() / "comm") >> name;
    if (name == thread_name) return std::stoi(thread.path().filename());
  }
  return 0;
}

TEST(UpstreamFailureTest, ConcurrentMissesShareOneFetchAndDoNotBlockOtherKeys) {
  RedisProcess redis;
  Host host(redis.url(), {"--upstream-prefixes=m:"});
  redis.Run({"MSET", "m:held", "held", "m:slow", "slow"});
  ASSERT_EQ(host.Read("m:held"), "held");
  redis.process().Pause();

  std::vector<ChildProcess> readers;
  readers.reserve(4);
  for (int i = 0; i < 4; ++i) {
    readers.push_back(ChildProcess::Fork([&] { return host.Read("m:slow") == "slow" ? 0 : 1; }));
  }
  auto read = std::async(std::launch::async, [&] { return host.Read("m:slow"); });
  auto write = std::async(std::launch::async, [&] { return host.client().Set("m:new", "new"); });
  EXPECT_TRUE(host.WaitForStat("upstream_shared_fetches", "4"));
  EXPECT_TRUE(host.WaitForStat("upstream_writes", "1"));
  readers.front().Kill();

  EXPECT_EQ(host.Read("m:held"), "held");
  EXPECT_TRUE(host.client().Set("local", "local"));
  EXPECT_EQ(host.Read("local"), "local");
  EXPECT_EQ(host.Read("absent"), kMiss);

  redis.process().Resume();
  EXPECT_EQ(read.get(), "slow");
  EXPECT_TRUE(write.get());
  for (std::size_t i = 1; i < readers.size(); ++i) EXPECT_EQ(readers[i].Wait(), 0);
  EXPECT_EQ(redis.GetCallCount("get"), 2);
}

TEST(UpstreamFailureTest, UnresponsiveServerCausesErrorsAndExpiresMirroredEntries) {
  RedisProcess redis;
  Host host(redis.url(), {"--upstream-max-stale=500ms", "--upstream-timeout=200ms"});
  redis.Run({"SET", "key", "value"});
  ASSERT_TRUE(host.WaitForCachedValue("key", "value"));
  ASSERT_TRUE(host.WaitForCachedValue("absent", kMiss));
  redis.process().Pause();
  std::this_thread::sleep_for(500ms);

  for (const char* key : {"key", "absent"}) {
    EXPECT_THAT(host.Read(key),
                AllOf(HasSubstr(redis.port()), HasSubstr("did not respond within")));
    EXPECT_EQ(host.client().ReadError().value_or(Error()).code, ErrorCode::kUpstreamFailed);
  }
  EXPECT_TRUE(host.WaitForStat("upstream_state", "down"));
  EXPECT_THAT(host.GetStat("upstream_problem"), HasSubstr("did not respond"));
  EXPECT_TRUE(host.WaitForStat("keys", "0"));

  redis.process().Resume();
  EXPECT_TRUE(host.WaitForCachedValue("key", "value"));
  EXPECT_TRUE(host.WaitForStat("upstream_state", "up"));
}

TEST(UpstreamFailureTest, DaemonStartsWithUnreachableUpstreamAndReportsIt) {
  RedisProcess redis;
  redis.process().Kill();
  Host host(redis.url(), {"--upstream-prefixes=m:"});
  EXPECT_THAT(host.Read("m:key"), HasSubstr("Connection refused"));
  EXPECT_EQ(host.client().Set("m:key", "value").error().code, ErrorCode::kUpstreamFailed);
  EXPECT_TRUE(host.client().Set("local", "value"));
  EXPECT_THAT(host.RunCli({"doctor"}).output,
              testing::ContainsRegex("problem +upstream .*refused"));
  redis.Start();
  EXPECT_TRUE(host.WaitForValue("m:key", kMiss));
  ASSERT_TRUE(host.WaitForStat("upstream_state", "up"));
  EXPECT_THAT(host.RunCli({"doctor"}).output, testing::ContainsRegex("ok +upstream .*1 of 1"));
}

TEST(UpstreamFailureTest, DeadDaemonExpiresMirroredEntriesButNotLocalKeys) {
  const RedisProcess redis;
  Host host(redis.url(), {"--upstream-prefixes=m:", "--upstream-max-stale=300ms"});
  ASSERT_TRUE(host.client().Set("local", "local"));
  ASSERT_TRUE(host.client().Set("m:key", "old"));
  ASSERT_TRUE(host.WaitForCachedValue("m:key", "old"));
  host.daemon().Kill();
  std::this_thread::sleep_for(300ms);
  EXPECT_THAT(host.Read("m:key"), HasSubstr("no daemon is serving"));
  EXPECT_FALSE(host.client().Exists("m:key"));
  EXPECT_EQ(host.Read("local"), "local");

  redis.Run({"SET", "m:key", "new"});
  auto write = std::async(std::launch::async, [&] { return host.client().Set("m:later", "1"); });
  host.daemon().Start();
  EXPECT_TRUE(write.get());
  EXPECT_EQ(host.Read("m:key"), "new");
  EXPECT_EQ(host.Read("local"), "local");
}

TEST(UpstreamFailureTest, RestartInvalidatesInheritedMirroredEntries) {
  const RedisProcess redis;
  Host host(redis.url());
  redis.Run({"SET", "key", "old"});
  ASSERT_TRUE(host.WaitForCachedValue("key", "old"));
  host.daemon().Kill();
  redis.Run({"SET", "key", "new"});
  EXPECT_EQ(host.Read("key"), "old");
  host.daemon().Start();
  ASSERT_TRUE(host.WaitForStat("upstream_state", "up"));
  EXPECT_EQ(host.Read("key"), "new");
}

TEST(UpstreamFailureTest, TimedOutWriteIsNotAppliedAfterTheNextWrite) {
  const RedisProcess redis;
  Host host(redis.url());
  Client short_timeout_client = host.OpenClient({.timeout = 100ms});
  ASSERT_TRUE(host.WaitForStat("upstream_state", "up"));
  host.daemon().Pause();
  EXPECT_EQ(short_timeout_client.Set("key", "late").error().code, ErrorCode::kOutcomeUnknown);
  host.daemon().Resume();
  EXPECT_TRUE(host.client().Set("key", "next"));
  EXPECT_EQ(redis.GetCallCount("set"), 1);
}

TEST(UpstreamFailureTest, BatchOfLocalAndMirroredWritesTimesOutOnce) {
  const RedisProcess redis;
  Host host(redis.url(), {"--upstream-prefixes=m:"});
  Client short_timeout_client = host.OpenClient({.timeout = 100ms});
  host.daemon().Pause();
  const Write local = Write::Set("local", "");
  const Write mirrored = Write::Set("m:key", "");
  // A mirrored write that had been sent would return kOutcomeUnknown.
  for (const auto& [first, second] : {std::pair(local, mirrored), std::pair(mirrored, local)}) {
    const auto results = short_timeout_client.Apply({{first, second, first, second}});
    for (const auto& result : std::span(results).subspan(1)) {
      EXPECT_EQ(GetErrorCode(result), ErrorCode::kUnavailable);
    }
  }
}

TEST(UpstreamFailureTest, WriteUnreadByKilledDaemonIsSentToTheNextDaemon) {
  const RedisProcess redis;
  Host host(redis.url());
  // First on a connection that was never accepted, then on one that was.
  for (const std::int64_t sum : {1, 2}) {
    host.daemon().Pause();
    const FirstWaitCallback restart([&] { host.daemon().Start(); });
    EXPECT_EQ(host.client().Increment("counter"), sum);
  }
}

TEST(UpstreamFailureTest, InFlightWritesAreNotRetriedAfterRestartAndUnsentWritesSucceed) {
  RedisProcess redis;
  Host host(redis.url());
  ASSERT_TRUE(host.WaitForStat("upstream_state", "up"));
  redis.process().Pause();
  std::vector<Write> writes(kMaxCallRequests, Write::Increment("held", 1));
  writes.push_back(Write::Increment("later", 1));
  const FirstWaitCallback restart([&] {
    EXPECT_TRUE(host.WaitForStat("upstream_writes", std::to_string(kMaxCallRequests)));
    host.daemon().Start();
    redis.process().Resume();
  });
  const std::vector<Result<std::int64_t>> results = host.client().Apply(writes);
  EXPECT_EQ(GetErrorCode(results.front()), ErrorCode::kOutcomeUnknown);
  EXPECT_EQ(results.back(), 1);
  EXPECT_EQ(host.GetStat("upstream_writes"), "1");
}

TEST(UpstreamFailureTest, DaemonStopsCleanlyWithRequestsPendingOnUnresponsiveServer) {
  RedisProcess redis;
  Host host(redis.url());
  ASSERT_TRUE(host.WaitForStat("upstream_state", "up"));
  redis.process().Pause();
  auto read = std::async(std::launch::async, [&] { return host.Read("key"); });
  auto write = std::async(std::launch::async, [&] { return host.client().Set("key", "value"); });
  EXPECT_TRUE(host.WaitForStat("upstream_fetches", "1"));
  EXPECT_TRUE(host.WaitForStat("upstream_writes", "1"));
  EXPECT_EQ(host.daemon().Stop(), 0) << host.daemon().GetLog();
  EXPECT_THAT(read.get(), HasSubstr("no daemon is serving"));
  EXPECT_EQ(GetErrorCode(write.get()), ErrorCode::kOutcomeUnknown);
}

TEST(UpstreamFailureTest, WatchdogFailsForStoppedThreadButNotForUnreachableServer) {
  const ReservedPort unused_port;
  DaemonProcess daemon(
      {"--maxmemory=8mb", "--upstream=redis://127.0.0.1:" + unused_port.text()},
      {.child = {.environment = {{"WATCHDOG_USEC", "400000"}}}, .keep_notifications = true});
  pid_t thread = 0;
  ASSERT_TRUE(WaitUntil(
      [&] { return (thread = FindThreadByName(daemon.process().pid(), "upstream")) != 0; }));
  if (::ptrace(PTRACE_SEIZE, thread, nullptr, nullptr) != 0) {
    GTEST_SKIP() << "stopping one thread needs ptrace";
  }
  ::ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr);
  EXPECT_EQ(::waitpid(thread, nullptr, __WALL), thread);
  EXPECT_EQ(daemon.WaitForNotification("not responding"), "STATUS=not responding");
  ::ptrace(PTRACE_DETACH, thread, nullptr, nullptr);
  EXPECT_THAT(daemon.WaitForNotification("WATCHDOG=1"), HasSubstr("keys 0"));
}

TEST(UpstreamFailureTest, PrimaryDemotedToReplicaIsRejected) {
  const RedisProcess redis;
  Host host(redis.url(), {"--upstream-max-stale=300ms"});
  redis.Run({"SET", "key", "value"});
  ASSERT_TRUE(host.WaitForCachedValue("key", "value"));
  const ReservedPort unused_port;
  redis.Run({"REPLICAOF", "127.0.0.1", unused_port.text()});
  EXPECT_TRUE(WaitUntil([&] { return host.Read("key").contains("it is a replica"); }));
}

TEST(UpstreamFailureTest, WriteBlockedByClientPauseDoesNotBlockReads) {
  const RedisProcess redis;
  Host host(redis.url());
  redis.Run({"MSET", "written", "old", "uncached", "value"});
  redis.Run({"CLIENT", "PAUSE", "600000", "WRITE"});
  auto write = std::async(std::launch::async, [&] { return host.client().Set("written", "new"); });
  EXPECT_TRUE(WaitUntil([&] { return redis.Run({"INFO"}).contains("blocked_clients:1"); }));

  EXPECT_EQ(host.Read("uncached"), "value");
  EXPECT_EQ(host.Read("written"), "old");
  redis.Run({"CLIENT", "UNPAUSE"});
  EXPECT_TRUE(write.get());
  EXPECT_EQ(host.Read("written"), "new");
}

TEST(UpstreamFailureTest, ClientPauseLongerThanMaxStaleFailsOnlyWrites) {
  const RedisProcess redis;
  Host host(redis.url(), {"--upstream-max-stale=2s", "--upstream-timeout=1s"});
  ASSERT_TRUE(host.client().Set("key", "old"));
  ASSERT_TRUE(host.WaitForCachedValue("key", "old"));
  redis.Run({"CLIENT", "PAUSE", "600000", "WRITE"});
  EXPECT_EQ(GetErrorCode(host.client().Set("key", "timed out")), ErrorCode::kOutcomeUnknown);
  // The daemon closes the write connection after upstream-max-stale, which discards the write.
  EXPECT_TRUE(WaitUntil([&] { return redis.Run({"INFO"}).contains("blocked_clients:0"); }));
  EXPECT_THAT(host.daemon().GetLog(), HasSubstr("(write connection) is unavailable"));
  EXPECT_TRUE(host.WaitForCachedValue("key", "old"));

  redis.Run({"CLIENT", "UNPAUSE"});
  EXPECT_EQ(redis.Run({"GET", "key"}), "old");
  EXPECT_TRUE(WaitUntil([&] { return host.client().Set("key", "new").has_value(); }));
}

TEST(UpstreamFailureTest, SwapDbInvalidatesMirroredEntriesWithinMaxStale) {
  const RedisProcess redis;
  Host host(redis.url(), {"--upstream-max-stale=400ms"});
  redis.Run({"SET", "key", "value"});
  for (const auto& [before, after] : {std::pair("value", kMiss), std::pair(kMiss, "value")}) {
    ASSERT_TRUE(host.WaitForCachedValue("key", before));
    redis.Run({"SWAPDB", "0", "1"});
    std::this_thread::sleep_for(400ms);
    EXPECT_EQ(host.Read("key"), after);
  }
}

TEST(UpstreamFailureTest, FullUpstreamRejectsWriteAndKeepsOldValue) {
  const RedisProcess redis;
  Host host(redis.url());
  ASSERT_TRUE(host.client().Set("key", "old"));
  redis.Run({"CONFIG", "SET", "maxmemory", "1"});
  EXPECT_EQ(host.client().Set("key", "new").error().code, ErrorCode::kOutOfMemory);
  EXPECT_EQ(host.Read("key"), "old");
}

}  // namespace
}  // namespace larder::test
