// Prefix deletion, posted writes, an optional daemon, and the hooks for bindings.
#include <gmock/gmock.h>

#include <array>
#include <thread>

#include "proto/base/limits.h"
#include "tests/faults/harness/fault_test_daemon.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

std::size_t CountKeys(const Client& client, std::string_view prefix) {
  std::size_t count = 0;
  client.Scan(prefix, [&](std::string_view /*key*/) { return ++count != 0; });
  return count;
}

class InterruptingObserver final : public WaitObserver {
 public:
  explicit InterruptingObserver(int sleep_count) : remaining_sleeps_(sleep_count) {}
  int remaining_sleeps() const { return remaining_sleeps_; }

 private:
  bool KeepWaiting() noexcept override { return remaining_sleeps_-- > 0; }
  int remaining_sleeps_;
};

class WritesTest : public testing::Test {
 protected:
  void PostKeys(const std::string& prefix, int count) {
    for (int i = 0; i < count; ++i)
      GetValueOrThrow(client.Post(Write::Set(prefix + std::to_string(i), "v")));
  }
  void WriteKeys(const std::string& prefix, int count) {
    PostKeys(prefix, count);
    ASSERT_TRUE(client.Flush());
  }

  FaultTestDaemon daemon{"32mb"};
  Client client = daemon.Connect();
};

TEST_F(WritesTest, DeletePrefixRemovesExactlyTheMatchingKeys) {
  WriteKeys("user:", 20'000);
  WriteKeys("users", 1000);
  GetValueOrThrow(client.Set(std::string_view("\0*a", 3), "v"));
  EXPECT_EQ(client.DeletePrefix("user:"), 20'000);
  EXPECT_EQ(client.DeletePrefix("*"), 0);
  EXPECT_EQ(client.DeletePrefix(std::string_view("\0*", 2)), 1);
  EXPECT_EQ(CountKeys(client, ""), 1000);
  EXPECT_EQ(client.DeletePrefix(""), 1000);
  EXPECT_EQ(GetErrorCode(client.DeletePrefix(std::string(70'000, 'k'))), ErrorCode::kTooLarge);
  EXPECT_EQ(GetErrorCode(daemon.Connect({.read_only = true}).DeletePrefix("")),
            ErrorCode::kPermissionDenied);
}

TEST_F(WritesTest, DeletePrefixDeletesEveryMatchDespiteConcurrentWrites) {
  WriteKeys("old:", 20'000);
  ChildProcess deleter = ChildProcess::Fork([&] {
    FaultPlan::GetForProcess().Arm("send.filled", SIGSTOP, 10);
    return client.DeletePrefix("old:") == 20'000 ? 0 : 1;
  });
  ASSERT_TRUE(WaitUntilStopped(deleter));
  EXPECT_THAT(CountKeys(client, "old:"), testing::AllOf(testing::Gt(0), testing::Lt(20'000)));
  WriteKeys("new:", 60'000);  // Resizes the index.
  deleter.Resume();
  EXPECT_EQ(deleter.Wait(), 0);
  EXPECT_EQ(CountKeys(client, "old:"), 0);
  EXPECT_EQ(CountKeys(client, "new:"), 60'000);
}

TEST_F(WritesTest, DeletePrefixResumesAfterADaemonCrash) {
  WriteKeys("old:", 20'000);
  daemon.plan().Arm("ring.taken", SIGKILL, 10);
  ChildProcess deleter = ChildProcess::Fork([&] { return client.DeletePrefix("old:") ? 0 : 1; });
  ASSERT_EQ(daemon.process().Wait(), kKilledStatus);
  daemon.Start();
  EXPECT_EQ(deleter.Wait(), 0);
  EXPECT_EQ(CountKeys(client, ""), 0);
}

TEST_F(WritesTest, PostDoesNotBlockAndIsOrderedBeforeLaterWrites) {
  daemon.Pause();
  GetValueOrThrow(client.Post(Write::Set("n", "1")));
  GetValueOrThrow(client.Post(Write::Increment("n", 10)));
  EXPECT_FALSE(client.Exists("n"));
  daemon.Resume();
  EXPECT_EQ(client.Increment("n", 100), 111);
  GetValueOrThrow(client.Post(Write::Set("n", std::string(kMiB, 'x'))));
  GetValueOrThrow(client.Post(Write::Delete("n")));
  EXPECT_TRUE(client.Flush());
  EXPECT_FALSE(client.Exists("n"));
}

TEST_F(WritesTest, FlushReportsEachFailureOnceAcrossRingWraparounds) {
  for (int i = 0; i < 30'000; ++i) {
    const std::string key = std::to_string(i);
    GetValueOrThrow(
        client.Post(i % 7 == 0 ? Write::Persist(key) : Write::Set(key, std::string(i % 300, 'v'))));
    if (i % 5000 == 1) GetValueOrThrow(client.Set("waited for", "v"));
  }
  const FlushReport report = client.Flush();
  EXPECT_FALSE(report);
  EXPECT_EQ(report.failed, 30'000 / 7 + 1);
  ASSERT_EQ(report.failures.size(), FlushReport::kMaxListed);
  for (std::size_t i = 0; i < report.failures.size(); ++i) {
    ASSERT_EQ(report.failures[i].key, std::to_string(7 * i));
    ASSERT_EQ(report.failures[i].kind, Write::Kind::kPersist);
    ASSERT_EQ(report.failures[i].error.code, ErrorCode::kNotFound);
  }
  EXPECT_TRUE(client.Flush());
  EXPECT_EQ(GetErrorCode(client.Post(Write::Set("k", "v", {.ttl = -1s}))),
            ErrorCode::kInvalidArgument);
}

TEST_F(WritesTest, FlushReportsMaxmemoryWhenTheCacheIsFull) {
  const std::string value(60'000, 'v');
  for (int i = 0; i < 600; ++i) GetValueOrThrow(client.Post(Write::Set(std::to_string(i), value)));
  const FlushReport report = client.Flush();
  ASSERT_EQ(report.failed, 600 - CountKeys(client, ""));
  EXPECT_THAT(report.failures.at(0).error.message, HasSubstr("maxmemory is 33554432"));
}

TEST_F(WritesTest, FlushDistinguishesUnknownFromUnappliedWritesAfterACrash) {
  for (const bool write_first : {false, true}) {
    GetValueOrThrow(client.DeletePrefix(""));
    daemon.Pause();
    daemon.plan().Arm("ring.applied", SIGKILL, 4);
    PostKeys("", 10);
    daemon.Resume();
    ASSERT_EQ(daemon.process().Wait(), kKilledStatus);
    daemon.Start();
    if (write_first) GetValueOrThrow(client.Delete("absent"));
    const FlushReport report = client.Flush();
    ASSERT_EQ(report.failed, 7);
    EXPECT_EQ(report.failures[0].key, "3");
    EXPECT_EQ(report.failures[0].error.code, ErrorCode::kOutcomeUnknown);
    EXPECT_EQ(report.failures[1].error.code, ErrorCode::kUnavailable);
    EXPECT_EQ(CountKeys(client, ""), 4);
  }
}

TEST_F(WritesTest, PostedWritesAreNeverAppliedAfterFlushTimesOut) {
  Client short_timeout_client = daemon.ConnectWithShortTimeout();
  daemon.Pause();
  std::size_t posted_count = 0;
  while (short_timeout_client.Post(Write::Set(std::to_string(posted_count), "v"))) ++posted_count;
  const FlushReport report = short_timeout_client.Flush();
  EXPECT_EQ(report.failed, posted_count);
  EXPECT_EQ(report.failures.at(0).error.code, ErrorCode::kUnavailable);
  daemon.Resume();
  ASSERT_TRUE(WaitUntil([&] { return short_timeout_client.Set("after", "v").has_value(); }));
  EXPECT_EQ(CountKeys(client, ""), 1);
}

TEST_F(WritesTest, PostedWritesAreAppliedAfterTheClientIsKilled) {
  ChildProcess poster = ChildProcess::Fork([&] {
    GetValueOrThrow(client.Delete("connected"));
    ::raise(SIGSTOP);
    PostKeys("", 1500);
    return ::raise(SIGKILL);
  });
  ASSERT_TRUE(WaitUntilStopped(poster));
  daemon.Pause();
  poster.Resume();
  ASSERT_EQ(poster.Wait(), kKilledStatus);
  daemon.Resume();
  EXPECT_TRUE(WaitUntil([&] { return CountKeys(client, "") == 1500; }));
}

TEST_F(WritesTest, AChildNeitherRepeatsNorReportsItsParentsPosts) {
  daemon.Pause();
  GetValueOrThrow(client.Post(Write::Increment("n", 1)));
  GetValueOrThrow(client.Post(Write::Persist("absent")));
  EXPECT_EQ(ChildProcess::Fork([&] { return client.Flush() ? 0 : 1; }).Wait(), 0);
  daemon.Resume();
  EXPECT_EQ(client.Flush().failed, 1);
  EXPECT_EQ(ReadValue(client, "n"), "1");
}

TEST_F(WritesTest, WithoutADaemonReadsMissAndWritesFailUntilOneStarts) {
  GetValueOrThrow(client.Set("key", "old"));
  daemon.Stop();
  // A wait for this timeout would fail the test.
  Client optional_client = daemon.Connect({.timeout = 1h, .daemon_optional = true});
  std::vector<Fetched> fetched;
  EXPECT_EQ(ReadValue(optional_client, "key"), std::nullopt);
  EXPECT_EQ(optional_client.GetMany(std::array<std::string_view, 1>{"key"}, fetched), 0);
  EXPECT_FALSE(optional_client.GetView("key") || optional_client.Ttl("key"));
  EXPECT_EQ(CountKeys(optional_client, ""), 0);
  EXPECT_EQ(GetErrorCode(optional_client.Set("key", "new")), ErrorCode::kUnavailable);
  EXPECT_EQ(GetErrorCode(optional_client.Delete("key")), ErrorCode::kUnavailable);
  EXPECT_EQ(GetErrorCode(optional_client.DeletePrefix("k")), ErrorCode::kUnavailable);
  EXPECT_EQ(GetErrorCode(optional_client.Post(Write::Delete("key"))), ErrorCode::kUnavailable);
  const Computed computed =
      GetValueOrThrow(optional_client.GetOrCompute("key", [] { return "computed"; }));
  EXPECT_EQ(computed.value, "computed");
  EXPECT_THAT(computed.store_error,
              testing::Optional(testing::Field(&Error::code, ErrorCode::kUnavailable)));

  ChildProcess child = ChildProcess::Fork([&] {
    return WaitUntil([&] { return ReadValue(optional_client, "key") == "old"; }) ? 0 : 1;
  });
  daemon.Start();
  EXPECT_EQ(child.Wait(), 0);
  EXPECT_TRUE(optional_client.Set("key", "new"));

  daemon.Kill();
  EXPECT_EQ(ReadValue(optional_client, "key"), "new");
  EXPECT_EQ(GetErrorCode(optional_client.Delete("key")), ErrorCode::kUnavailable);
}

TEST_F(WritesTest, WaitObserverCanInterruptEveryKindOfWait) {
  Client long_timeout_client = daemon.Connect({.timeout = 1h});
  const auto is_interrupted = [](const auto& call) {
    const InterruptingObserver interrupter(2);
    return GetErrorCode(call()) == ErrorCode::kInterrupted && interrupter.remaining_sleeps() == -1;
  };
  const auto set_key = [&] { return long_timeout_client.Set("key", "v"); };

  const auto wait_in_another_thread = [&] {
    std::thread waiter([&] {
      EXPECT_TRUE(is_interrupted(
          [&] { return long_timeout_client.GetOrCompute("leased", [] { return "inner"; }); }));
    });
    waiter.join();
    return "outer";
  };
  GetValueOrThrow(client.GetOrCompute("leased", wait_in_another_thread, {.time_limit = 1h}));

  daemon.Pause();
  EXPECT_TRUE(is_interrupted(set_key));
  GetValueOrThrow(long_timeout_client.Post(Write::Set("posted", "v")));
  {
    const InterruptingObserver interrupter(0);
    EXPECT_TRUE(long_timeout_client.Flush().unfinished);
  }
  std::thread lock_holder([&] { EXPECT_TRUE(long_timeout_client.Flush()); });
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(is_interrupted(set_key));
  daemon.Resume();
  lock_holder.join();
  EXPECT_TRUE(long_timeout_client.Exists("posted"));
  EXPECT_FALSE(long_timeout_client.Exists("key"));

  daemon.Stop();
  EXPECT_TRUE(is_interrupted(set_key));
  EXPECT_TRUE(is_interrupted([&] { return Client::Open(daemon.dir(), {.timeout = 1h}); }));
}

TEST_F(WritesTest, GetIntoFillsTheBufferOrReturnsOnlyTheSize) {
  struct FixedSizeSink final : ValueSink {
    char* Reserve(std::size_t size) override {
      return size <= bytes.size() ? bytes.data() : nullptr;
    }
    std::array<char, 4> bytes{};
  } sink;
  GetValueOrThrow(client.Set("short", "abcd"));
  GetValueOrThrow(client.Set("long", "vwxyz"));
  EXPECT_EQ(client.GetInto("short", sink), 4);
  EXPECT_EQ(client.GetInto("long", sink), 5);
  EXPECT_EQ(client.GetInto("absent", sink), std::nullopt);
  EXPECT_EQ(std::string_view(sink.bytes.data(), 4), "abcd");
}

}  // namespace
}  // namespace larder::test
