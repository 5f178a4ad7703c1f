// Writes that a pause or a kill delays must not undo what other processes have seen or written.
#include <gmock/gmock.h>

#include <future>

#include "tests/faults/harness/fault_test_daemon.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;

// Pauses the daemon after it has read its clock for `write`, until "key" has expired.
std::optional<ErrorCode> WriteAcrossExpiry(FaultTestDaemon& daemon, const char* fault_point,
                                           const Write& write) {
  Client client = daemon.Connect();
  const Client reader = daemon.Connect();
  GetValueOrThrow(client.Set("key", "old", {.ttl = 500ms}));
  daemon.plan().Arm(fault_point, SIGSTOP);
  auto result = std::async(std::launch::async, [&] { return client.ApplyOne(write); });
  // On a stalled machine the key expires first, and the write may not reach the fault point.
  EXPECT_TRUE(WaitUntil([&] { return !reader.Exists("key"); }));
  EXPECT_TRUE(WaitUntil([&] {
    daemon.Resume();
    return result.wait_for(0s) == std::future_status::ready;
  }));
  daemon.plan().Disarm();
  return GetErrorCode(result.get());
}

TEST(PausedDaemon, DoesNotRestoreKeyThatReadersSawExpire) {
  const std::pair<const char*, Write> cases[] = {
      {"ring.taken", Write::Persist("key")},
      {"ring.taken", Write::Expire("key", 1h)},
      {"set.written", Write::Set("key", "new", {.only_if = OnlyIf::kPresent})},
  };
  for (const auto& [fault_point, write] : cases) {
    SCOPED_TRACE(static_cast<int>(write.kind));
    FaultTestDaemon daemon;
    EXPECT_EQ(WriteAcrossExpiry(daemon, fault_point, write), ErrorCode::kNotFound);
    EXPECT_EQ(ReadValue(daemon.Connect(), "key"), std::nullopt);
  }
}

TEST(KilledWriter, DoesNotOverwriteAWriteThatFollowedItsDeath) {
  FaultTestDaemon daemon;
  Client client = daemon.Connect();
  ChildProcess writer = ChildProcess::Fork([&] {
    Client sender = daemon.Connect();
    std::puts("connected");
    std::getchar();
    FaultPlan::GetForProcess().Arm("send.published", SIGSTOP);
    GetValueOrThrow(sender.Set("key", "from the killed writer"));
    return 0;
  });
  ASSERT_TRUE(writer.WaitForOutput("connected"));
  // The daemon stops while it polls `client`'s ring, so it finds that ring's frames first.
  daemon.plan().Arm("ring.applied", SIGSTOP);
  GetValueOrThrow(client.Post(Write::Set("other", "value")));
  ASSERT_TRUE(WaitUntilStopped(daemon.process()));
  writer.CloseInput();
  ASSERT_TRUE(WaitUntilStopped(writer));
  writer.Kill();
  GetValueOrThrow(client.Post(Write::Set("key", "later")));
  daemon.Resume();
  ASSERT_TRUE(client.Flush());
  ASSERT_TRUE(WaitUntil([&] { return daemon.GetStat("connected_clients") == 1; }));
  EXPECT_EQ(ReadValue(client, "key"), "later");
}

}  // namespace
}  // namespace larder::test
