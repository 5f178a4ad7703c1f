// Rare message orders and malformed input.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <future>
#include <random>

#include "daemon/frontends/upstream/topology.h"
#include "proto/base/unix_socket.h"
#include "proto/ipc/directory.h"
#include "proto/ipc/upstream_call.h"
#include "tests/daemon/frontends/upstream/host.h"
#include "tests/daemon/frontends/upstream/scripted_server.h"
#include "tests/support/redis_process.h"
#include "tests/support/seed.h"

namespace larder::test {
namespace {

using testing::HasSubstr;

constexpr const char* kInvalidateKey = ">2\r\n$10\r\ninvalidate\r\n*1\r\n$3\r\nkey\r\n";
constexpr const char* kInvalidateAll = ">2\r\n$10\r\ninvalidate\r\n_\r\n";
constexpr const char* kOldValueReply = "$3\r\nold\r\n";
constexpr const char* kNoTtlReply = ":-1\r\n";

class ScriptedUpstreamTest : public testing::Test {
 protected:
  void SetUp() override {
    server.AcceptAndHandshake();
    ASSERT_TRUE(host.WaitForStat("upstream_state", "up"));
  }

  std::future<std::string> BeginRead() {
    auto read = std::async(std::launch::async, [this] { return host.Read("key"); });
    server.ReadUntil("PTTL");
    return read;
  }

  // Throws unless the daemon fetches the key.
  std::string ReadWithReplies(const std::string& replies) {
    std::future<std::string> read = BeginRead();
    server.Send(replies);
    return read.get();
  }

  ScriptedServer server;
  Host host{server.url()};
};

TEST_F(ScriptedUpstreamTest, ReplyInterleavedWithInvalidationIsNotCached) {
  for (const std::string push : {kInvalidateKey, kInvalidateAll}) {
    EXPECT_EQ(ReadWithReplies(push + kOldValueReply + kNoTtlReply), "old");
    EXPECT_EQ(ReadWithReplies(kOldValueReply + push + kNoTtlReply), "old");
    EXPECT_EQ(ReadWithReplies("_\r\n" + push + ":-2\r\n"), kMiss);
  }
  // The key expired between the two commands.
  EXPECT_EQ(ReadWithReplies(std::string(kOldValueReply) + ":-2\r\n"), "old");
  EXPECT_EQ(ReadWithReplies(std::string("$3\r\nnew\r\n") + kNoTtlReply), "new");
  EXPECT_EQ(host.Read("key"), "new");
}

TEST_F(ScriptedUpstreamTest, ReadAfterInvalidationStartsANewFetch) {
  std::future<std::string> first_read = BeginRead();
  server.Send(std::string(kOldValueReply) + kInvalidateKey);
  ASSERT_TRUE(host.WaitForStat("upstream_invalidations", "1"));
  std::future<std::string> second_read = BeginRead();
  server.Send(std::string(kNoTtlReply) + "$3\r\nnew\r\n" + kNoTtlReply);
  EXPECT_EQ(first_read.get(), "old");
  EXPECT_EQ(second_read.get(), "new");
  EXPECT_EQ(host.Read("key"), "new");
}

TEST_F(ScriptedUpstreamTest, DisconnectRetriesReadButNotWrite) {
  auto sum = std::async(std::launch::async, [this] { return host.client().Increment("counter"); });
  server.AcceptWriteAndReadUntil("INCRBY");
  std::future<std::string> read = BeginRead();
  server.Disconnect();
  EXPECT_EQ(sum.get().error().code, ErrorCode::kOutcomeUnknown);
  server.AcceptAndHandshake();
  server.ReadUntil("PTTL");
  server.Send(std::string(kOldValueReply) + kNoTtlReply);
  EXPECT_EQ(read.get(), "old");
}

TEST_F(ScriptedUpstreamTest, MalformedReplyFailsTheReadAndProtocolErrorDropsMirroredEntries) {
  EXPECT_THAT(ReadWithReplies(":7\r\n:7\r\n"), HasSubstr("unexpected reply"));
  EXPECT_THAT(ReadWithReplies("-MOVED \x1b[2J\r\n:7\r\n"), HasSubstr("returned: \"MOVED \\x1b"));
  EXPECT_EQ(ReadWithReplies(std::string(kOldValueReply) + kNoTtlReply), "old");
  server.Send("HTTP/1.1 400 Bad Request\r\n");
  EXPECT_TRUE(host.WaitForStat("keys", "0"));
  EXPECT_THAT(host.daemon().GetLog(), HasSubstr("not in Redis's protocol"));
}

TEST(UpstreamSocketTest, MalformedCallsDoNotAffectOtherConnections) {
  const RedisProcess redis;
  Host host(redis.url());
  std::mt19937_64 random(GetTestSeed());
  for (int round = 0; round < 300; ++round) {
    RequestHeader request{.op = static_cast<Op>(random() % 16),
                          .flags = static_cast<std::uint8_t>(random()),
                          .key_size = static_cast<std::uint16_t>(random() % 3),
                          .value_size = static_cast<std::uint32_t>(round % 9 == 0 ? random() : 1),
                          .ttl_ms = static_cast<std::int64_t>(random())};
    const CallHeader call{static_cast<CallKind>(random() % 4),
                          static_cast<std::uint32_t>(random() % 3),
                          round % 7 == 0 ? random() : sizeof request + 2};
    std::string bytes(reinterpret_cast<const char*>(&call), sizeof call);
    bytes.append(reinterpret_cast<const char*>(&request), sizeof request).append("kv");
    const UniqueFd socket = ConnectToSocket(host.daemon().dir() / kUpstreamSocketName, SOCK_STREAM);
    ASSERT_GT(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), 0);
    ASSERT_EQ(host.client().Increment("rounds"), round + 1);
  }
}

TEST(TopologyTest, HashSlotsMatchRedis) {
  const RedisProcess redis({"--cluster-enabled", "yes"});
  for (const char* key :
       {"", "user:7", "{a}b", "a{}b", "{}{a}", "a{{b}}c", "a{b}{c}", "}a{", "\xff"}) {
    EXPECT_EQ(std::to_string(upstream::ComputeHashSlot(key)),
              redis.Run({"CLUSTER", "KEYSLOT", key}));
  }
}

TEST(TopologyTest, ViewExcludesMigratingSlotsAndIsIsolatedWithoutMajority) {
  const auto parse_view = [](const std::string& flags) {
    return upstream::ParseClusterNodes(
        "a :7000@17000 myself,master - 0 0 4 connected 0-9 20 [5->-b] [30-<-b]\n"
        "b ::1:7001@17001,b.example,shard-id=1 " +
            flags +
            " - 0 0 5 connected 30-40\n"
            "c :0@0 master,noaddr - 0 0 0 disconnected\n",
        "seed");
  };
  const upstream::ClusterView view = parse_view("master");
  ASSERT_EQ(view.nodes.size(), 2);
  EXPECT_EQ(view.nodes[0].address, (upstream::Address{"seed", 7000}));
  EXPECT_EQ(view.nodes[1].address, (upstream::Address{"::1", 7001}));
  EXPECT_EQ(view.nodes[1].hostname, "b.example");
  EXPECT_EQ(view.nodes[1].epoch, 5);
  EXPECT_EQ(view.stable_slots, upstream::HashSlots("100000000001111011111"));
  EXPECT_EQ(view.FindRedirectTarget(5), &view.nodes[1]);
  EXPECT_EQ(view.FindRedirectTarget(35), &view.nodes[1]);
  EXPECT_EQ(view.FindRedirectTarget(6), nullptr);
  EXPECT_FALSE(view.isolated);
  EXPECT_TRUE(parse_view("master,fail?").isolated);
  EXPECT_THROW(upstream::ParseClusterNodes("a :1@2 master - 0 0 1 connected 16384", ""),
               resp::ProtocolError);
}

TEST(TopologyTest, FailedPrimaryIsReplaceableOnlyIfItHasAReplica) {
  const upstream::ClusterView view = upstream::ParseClusterNodes(
      "a :7000@17000 myself,master - 0 0 1 connected 0\n"
      "b :7001@17001 master,fail - 0 0 2 disconnected 1\n"
      "c :7002@17002 master,fail - 0 0 3 disconnected 2\n"
      "d :7003@17003 slave c 0 0 3 connected\n"
      "e :0@0 master,noaddr - 0 0 4 disconnected 3\n",
      "seed");
  EXPECT_THAT(view.replaceable_ids, testing::ElementsAre("c"));
  EXPECT_EQ(view.majority_count(), 3);
}

}  // namespace
}  // namespace larder::test
