// Clients that send malformed input, oversized input, or none.
#include <sys/resource.h>
#include <sys/socket.h>

#include <fstream>
#include <list>

#include "proto/base/limits.h"
#include "tests/daemon/frontends/resp/fixture.h"

namespace larder::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

std::string RepeatString(const std::string& text, std::size_t repeat_count) {
  std::string repeated;
  while (repeat_count-- > 0) repeated += text;
  return repeated;
}

class BadClientsTest : public RespTest {
 protected:
  std::int64_t ReadPrivateBytes() { return ReadStatusBytes("RssAnon:"); }

  std::int64_t ReadStatusBytes(std::string_view field) {
    std::ifstream status("/proc/" + std::to_string(daemon.process().pid()) + "/status");
    for (std::string token; status >> token && token != field;) {
    }
    std::int64_t kibibytes = 0;
    EXPECT_TRUE(status >> kibibytes);
    return kibibytes * 1024;
  }

  // Disabled under sanitizers, which quarantine freed memory and add overhead.
  void ExpectGrowthBelow([[maybe_unused]] std::int64_t bytes) {
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    EXPECT_LT(ReadPrivateBytes() - initial_private_bytes, bytes);
#endif
  }

  // Expects peak resident memory to grow by less than `limit`, and the growth to be released.
  void ExpectPeakBelowAndMemoryReleased([[maybe_unused]] std::int64_t limit) {
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    EXPECT_LT(ReadStatusBytes("VmHWM:") - initial_resident_bytes, limit);
    EXPECT_TRUE(WaitUntil([&] {
      return ReadPrivateBytes() < initial_private_bytes + std::int64_t{8 * kMiB};
    })) << ReadPrivateBytes() - initial_private_bytes;
#endif
  }

  void ExpectOthersServed() { EXPECT_EQ(redis({"PING"}), "+PONG\r\n"); }

  bool WaitForOthersToDisconnect() {
    return WaitUntil([&] { return redis.GetStat("connected_clients") == 1; });
  }

  const std::int64_t initial_private_bytes = ReadPrivateBytes();
  const std::int64_t initial_resident_bytes = ReadStatusBytes("VmRSS:");
};

TEST_F(BadClientsTest, MalformedFrameClosesOnlyItsConnectionAfterEarlierReplies) {
  RespClient bad(socket());
  bad.Send("SET k 1\r\n*2\r\n$3\r\nGET\r\n$999999999999\r\nSET k 2\r\n");
  EXPECT_EQ(bad.ReceiveUntilClosed(), "+OK\r\n-ERR Protocol error: invalid bulk length\r\n");
  EXPECT_EQ(redis({"GET", "k"}), EncodeBulkString("1"));
}

TEST_F(BadClientsTest, CompleteRequestsAreExecutedAfterDisconnect) {
  RespClient half_closed(socket());
  half_closed.Send(RepeatString("INCR n\n", 5000) + "FLUSHALL\nINCR n\n*2\r\n$3\r\nDEL\r\n$1\r\nn");
  ::shutdown(half_closed.fd(), SHUT_WR);
  EXPECT_THAT(half_closed.ReceiveUntilClosed(), testing::EndsWith(":5000\r\n+OK\r\n:1\r\n"));
  RespClient(socket()).Send(RepeatString("INCR n\n", 5000) + "MULTI\nDEL n\n");
  EXPECT_TRUE(WaitUntil([&] { return redis({"GET", "n"}) == EncodeBulkString("5001"); }));
  EXPECT_TRUE(WaitForOthersToDisconnect());
  EXPECT_EQ(redis({"GET", "n"}), EncodeBulkString("5001"));
  redis.Send("QUIT\nDEL n\n");
  EXPECT_EQ(redis.ReceiveUntilClosed(), kOk);
}

TEST_F(BadClientsTest, PipelinedReadsStopAfterDisconnect) {
  redis({"SET", "k", std::string(4 * kMiB, 'v')});
  {
    RespClient closing_client(socket());
    closing_client({"PING"});
    closing_client.Send(RepeatString("GET k\n", 1000));
  }
  ASSERT_TRUE(WaitForOthersToDisconnect());
  EXPECT_LT(redis.GetStat("keyspace_hits"), 30);
}

TEST_F(BadClientsTest, DeclaredLengthsAreNotPreallocated) {
  std::list<RespClient> clients;
  for (int i = 0; i < 100; ++i) {
    clients.emplace_back(socket()).Send("PING\n*1000000\r\n$3\r\nSET\r\n$536870912\r\nabc");
    clients.back().Receive();
  }
  ExpectGrowthBelow(8 * kMiB);
}

TEST_F(BadClientsTest, PipelineCanBeSentBeforeAnyReplyIsRead) {
  constexpr int kRequests = 40'000;
  const std::string value(1000, 'v');
  redis({"SET", "k", value});
  RespClient pipelining_client(socket());
  ASSERT_TRUE(pipelining_client.Send(RepeatString(EncodeCommand({"GET", "k"}), kRequests)));
  ExpectOthersServed();
  ExpectGrowthBelow(16 * kMiB);
  for (int i = 0; i < kRequests; ++i) ASSERT_TRUE(pipelining_client.Receive().text == value);
}

TEST_F(BadClientsTest, WritePipelineCanExceedTheBacklogLimit) {
  constexpr int kWrites = 1'000'000;
  const std::string request_batch =
      RepeatString(EncodeCommand({"SET", "k", std::string(100, 'v')}), 1000);
  for (int sent = 0; sent < kWrites; sent += 1000) ASSERT_TRUE(redis.Send(request_batch));
  redis.Send("QUIT\n");
  EXPECT_TRUE(redis.ReceiveUntilClosed() == RepeatString(kOk, kWrites + 1));
}

TEST_F(BadClientsTest, NonReadingClientsAreDisconnectedAtTheBufferLimit) {
  redis({"SET", "k", std::string(100'000, 'v')});
  const std::string requests = RepeatString(EncodeCommand({"GET", "k"}), 50'000);
  std::list<RespClient> non_reading_clients;
  for (int i = 0; i < 6; ++i) {
    non_reading_clients.emplace_back(socket());
    for (int sent = 0; sent < 50; ++sent) non_reading_clients.back().Send(requests);
    ExpectOthersServed();
  }
  EXPECT_THAT(daemon.GetLog(), HasSubstr("exceeded the limit of 176 MiB"));
  non_reading_clients.clear();
  ASSERT_TRUE(WaitForOthersToDisconnect());

  RespClient last(socket());
  while (last.Send(requests)) ExpectOthersServed();
  EXPECT_THAT(daemon.GetLog(), HasSubstr("reads no replies"));
}

TEST_F(BadClientsTest, ReplyAboveBudgetIsRejected) {
  redis({"SET", "k", std::string(10 * kMiB, 'v')});
  Arguments arguments(100'000, "k");
  arguments[0] = "MGET";
  EXPECT_THAT(redis(arguments), StartsWith("-ERR the reply would fill"));
  ExpectOthersServed();
}

TEST_F(BadClientsTest, EndlessTransactionGetsErrorWithinBudgetAndReleasesMemory) {
  for (const std::size_t value_size : {17, 4097, 20'000'000}) {
    RespClient client(socket());
    client({"MULTI"});
    const std::size_t batch_size = 1 + 100'000 / (value_size + 30);
    const std::string batch =
        RepeatString(EncodeCommand({"SET", "k", std::string(value_size, 'v')}), batch_size);
    std::string reply = "QUEUED";
    while (reply == "QUEUED") {
      ASSERT_TRUE(client.Send(batch));
      for (std::size_t i = 0; i < batch_size && reply == "QUEUED"; ++i) {
        reply = client.Receive().text;
      }
    }
    EXPECT_THAT(reply, HasSubstr("176 MiB")) << value_size;
    EXPECT_EQ(client.ReceiveUntilClosed(), "");
    ExpectPeakBelowAndMemoryReleased(176 * kMiB);
  }
}

TEST_F(BadClientsTest, WatchAboveBudgetGetsErrorBeforeClose) {
  Arguments command = {"WATCH"};
  for (int i = 0; i < 1'000'000; ++i) command.push_back(std::to_string(i));
  EXPECT_THAT(redis(command), HasSubstr("watched keys would fill the 176 MiB"));
  EXPECT_EQ(redis.ReceiveUntilClosed(), "");
}

TEST_F(BadClientsTest, OversizeBulkGetsErrorBeforeClose) {
  for (const auto& [length, expected] : {std::pair{"600000000", "invalid bulk length"},
                                         std::pair{"300000000", "buffers is 176 MiB"}}) {
    RespClient client(socket());
    // Like most client libraries, this one reads only after it has sent.
    EXPECT_TRUE(client.Send("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$" + std::string(length) + "\r\n" +
                            std::string(32 * kMiB, 'v')));
    EXPECT_THAT(client.ReceiveUntilClosed(), AllOf(StartsWith("-ERR"), HasSubstr(expected)));
    ExpectPeakBelowAndMemoryReleased(16 * kMiB);
  }
}

TEST_F(BadClientsTest, LargestRequestGetsErrorWhenClientsExceedBudgetTogether) {
  const std::string header = "*2\r\n$4\r\nECHO\r\n$150000000\r\n";
  RespClient larger(socket());
  RespClient smaller(socket());
  ASSERT_TRUE(larger.Send(header + std::string(120 * kMiB, 'v')));
  ASSERT_TRUE(smaller.Send(header + std::string(60 * kMiB, 'v')));
  EXPECT_THAT(larger.ReceiveUntilClosed(),
              StartsWith("-ERR clients' buffers exceed the limit of 176"));
}

TEST_F(BadClientsTest, IdleConnectionsUseBoundedMemoryAndAreLimitedInCount) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_cur < 2 * kMaxClients) GTEST_SKIP() << "the limit on open files is too low";
  std::list<RespClient> idle;
  while (idle.size() + 1 < kMaxClients)
    ASSERT_EQ(idle.emplace_back(socket())({"PING"}), "+PONG\r\n");
  ExpectGrowthBelow(12 * kMiB);
  EXPECT_EQ(RespClient(socket()).ReceiveUntilClosed(), "-ERR max number of clients reached\r\n");
  ExpectOthersServed();
  EXPECT_EQ(daemon.Stop(), 0);
}

}  // namespace
}  // namespace larder::test
