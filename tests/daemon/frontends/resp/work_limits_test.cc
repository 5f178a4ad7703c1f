// Commands whose work a client controls: each is bounded or cancelled.
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <fstream>

#include "tests/daemon/frontends/resp/fixture.h"

namespace larder::test {
namespace {

using resp::Type;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

class WorkLimitsTest : public RespTest {
 protected:
  // Returns a command that takes minutes to run 1,000 times.
  Arguments PrepareSlowRead() {
    EXPECT_EQ(redis({"SET", "text", std::string(11'000, 'v')}), kOk);
    return {"LCS", "text", "text", "LEN"};
  }

  // Returns a KEYS command that takes about 20 million matching steps per key.
  Arguments PrepareSlowPattern(int key_count) {
    for (int i = 0; i < key_count; ++i) {
      EXPECT_EQ(redis({"SET", std::string(60'000, 'a') + std::to_string(i), "v"}), kOk);
    }
    return {"KEYS", "*" + std::string(30'000, 'a') + "b"};
  }
};

TEST_F(WorkLimitsTest, PatternWithManyStarsInTransactionReturnsMatchingKeys) {
  FillKeys(20'000);
  redis({"SET", "b", "v"});
  const resp::Value reply = RunTransaction({{"KEYS", std::string(100'000, '*') + "b"}});
  ASSERT_EQ(reply.type, Type::kArray) << reply.text;
  ASSERT_EQ(reply.elements.at(0).elements.size(), 1);
  EXPECT_EQ(reply.elements[0].elements[0].text, "b");
}

TEST_F(WorkLimitsTest, PatternAboveSizeLimitIsRejected) {
  const std::string pattern(262'145, '*');
  for (const Arguments& command :
       {Arguments{"KEYS", pattern}, Arguments{"SCAN", "0", "MATCH", pattern},
        Arguments{"CONFIG", "GET", pattern}}) {
    EXPECT_THAT(redis(command), HasSubstr("the limit is 262144")) << command[0];
  }
}

TEST_F(WorkLimitsTest, ConfigGetMatchesWholeLongPattern) {
  EXPECT_EQ(redis({"CONFIG", "GET", std::string(1000, '*') + "APPENDONLY"}),
            EncodeCommand({"appendonly", "no"}));
}

TEST_F(WorkLimitsTest, MatchingAboveWorkLimitIsRejectedAndSmallScanSucceeds) {
  const Arguments keys = PrepareSlowPattern(70);
  EXPECT_THAT(redis(keys), HasSubstr("exceeds the work limit"));
  EXPECT_EQ(redis.SendRequest({"SCAN", "0", "MATCH", keys[1], "COUNT", "1"}).type, Type::kArray);
}

TEST_F(WorkLimitsTest, DisconnectCancelsRunningReadSkipsLaterReadsAndKeepsWrites) {
  for (const Arguments& slow_read : {PrepareSlowRead(), PrepareSlowPattern(2)}) {
    redis({"CONFIG", "RESETSTAT"});
    {
      RespClient client(socket());
      client({"PING"});
      daemon.Pause();
      client.Send(EncodeCommand(slow_read) + EncodeCommand(slow_read) +
                  EncodeCommand({"SET", "done", slow_read[0]}));
    }
    daemon.Resume();
    ASSERT_TRUE(
        WaitUntil([&] { return redis({"GET", "done"}) == EncodeBulkString(slow_read[0]); }));
    EXPECT_EQ(redis.GetStat("total_error_replies"), 1) << slow_read[0];
  }
}

TEST_F(WorkLimitsTest, HalfCloseDoesNotCancelRead) {
  redis({"SET", "text", std::string(2000, 'v')});
  redis.Send(EncodeCommand({"LCS", "text", "text", "LEN"}));
  ::shutdown(redis.fd(), SHUT_WR);
  EXPECT_EQ(redis.ReceiveUntilClosed(), ":2000\r\n");
}

TEST_F(WorkLimitsTest, SigtermDuringSlowPatternStopsDaemon) {
  const Arguments keys = PrepareSlowPattern(70);
  RespClient client(socket());
  client.Send(EncodeCommand(keys));
  ASSERT_TRUE(WaitUntil([&] { return redis({"CLIENT", "LIST"}).contains("cmd=keys"); }));
  EXPECT_EQ(daemon.Stop(), 0);
}

TEST_F(WorkLimitsTest, TimeoutBeforeFirstWriteAbortsTransaction) {
  std::vector<Arguments> steps(1000, PrepareSlowRead());
  steps.push_back({"SET", "k", "v"});
  EXPECT_THAT(RunTransaction(steps).text,
              AllOf(StartsWith("EXECABORT"), HasSubstr("block writers")));
  EXPECT_EQ(redis({"GET", "k"}), kNull);
}

TEST_F(WorkLimitsTest, TimeoutAfterFirstWriteFailsOnlySlowReads) {
  std::vector<Arguments> steps(1000, PrepareSlowRead());
  steps.front() = {"SET", "k", "1"};
  steps.insert(steps.end(), {{"APPEND", "text", "v"}, {"INCR", "k"}, {"GET", "k"}});
  const std::vector<resp::Value> replies = RunTransaction(steps).elements;
  ASSERT_EQ(replies.size(), 1003);
  EXPECT_THAT(replies[999].text, HasSubstr("block writers"));
  EXPECT_EQ(replies[1000].number, 11'001);
  EXPECT_EQ(replies[1002].text, "2");
}

TEST_F(WorkLimitsTest, TransactionAboveCopyLimitIsRejectedBeforeAnyWrite) {
  for (const Arguments& step : std::vector<Arguments>{{"APPEND", "k", "v"},
                                                      {"SETBIT", "k", "0", "1"},
                                                      {"COPY", "k", "copy", "REPLACE"},
                                                      {"DELEX", "k", "IFDEQ", "0123456789abcdef"},
                                                      {"FLUSHALL"}}) {
    std::vector<Arguments> steps(10'000, step);
    steps.front() = {"SETRANGE", "k", "5000000", "v"};
    EXPECT_THAT(RunTransaction(steps).text,
                AllOf(StartsWith("EXECABORT"), HasSubstr("the limit is 4 GiB")))
        << step[0];
    EXPECT_EQ(redis({"DBSIZE"}), ":0\r\n");
  }
}

TEST(RespWatchdogTest, StoppedEventLoopWithholdsWatchdogNotification) {
  DaemonProcess daemon(
      {"--maxmemory=8mb", "--resp=yes"},
      {.child = {.environment = {{"WATCHDOG_USEC", "2000000"}}}, .keep_notifications = true});
  // After a reply the thread has its name, and after a notification it has released the store.
  RespClient client(daemon.dir() / "resp.sock");
  client({"PING"});
  ASSERT_THAT(daemon.WaitForNotification("WATCHDOG=1"), HasSubstr("WATCHDOG=1"));
  const std::filesystem::directory_iterator tasks(std::filesystem::path("/proc") /
                                                  std::to_string(daemon.process().pid()) / "task");
  const auto task = std::ranges::find_if(tasks, [](const std::filesystem::path& directory) {
    std::string name;
    return std::ifstream(directory / "comm") >> name && name == "resp";
  });
  ASSERT_NE(task, std::filesystem::directory_iterator());
  const pid_t thread_id = std::stoi(task->path().filename());
  if (::ptrace(PTRACE_SEIZE, thread_id, nullptr, nullptr) != 0) GTEST_SKIP() << "needs ptrace";
  ::ptrace(PTRACE_INTERRUPT, thread_id, nullptr, nullptr);
  EXPECT_EQ(::waitpid(thread_id, nullptr, __WALL), thread_id);
  EXPECT_EQ(daemon.WaitForNotification("not responding"), "STATUS=not responding");
  ::ptrace(PTRACE_DETACH, thread_id, nullptr, nullptr);
  EXPECT_THAT(daemon.WaitForNotification("WATCHDOG=1"), HasSubstr("WATCHDOG=1"));
}

}  // namespace
}  // namespace larder::test
