// Routing in a cluster of three primaries without replicas.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <ranges>
#include <set>

#include "tests/daemon/frontends/upstream/host.h"
#include "tests/support/redis_process.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

// The local IP addresses at which `node` has accepted connections from larderd.
std::set<std::string> GetConnectedAddresses(const RedisProcess& node) {
  std::set<std::string> addresses;
  const std::string clients = node.Run({"CLIENT", "LIST"});
  for (const auto range : clients | std::views::split('\n')) {
    const std::string_view line(range);
    if (!line.contains("name=larder")) continue;
    const std::size_t start = line.find("laddr=") + std::string_view("laddr=").size();
    addresses.emplace(line.substr(start, line.find(':', start) - start));
  }
  return addresses;
}

class ClusterTest : public testing::Test {
 protected:
  void SetUp() override { cluster.node(2).Run({"SET", key, "old"}); }

  void SetConfig(std::string_view name, std::string_view value) {
    for (std::size_t i = 0; i < RedisCluster::kPrimaryCount; ++i) {
      cluster.node(i).Run({"CONFIG", "SET", name, value});
    }
  }

  void AnnounceHostname(const std::string& hostname) {
    SetConfig("cluster-announce-hostname", hostname);
    for (std::size_t i = 0; i < RedisCluster::kPrimaryCount; ++i) {
      ASSERT_TRUE(WaitUntil([&] {
        const std::string nodes = cluster.node(i).Run({"CLUSTER", "NODES"});
        const std::size_t hostname_count =
            std::ranges::distance(nodes | std::views::split(("," + hostname))) - 1;
        return hostname_count == RedisCluster::kPrimaryCount;
      }));
    }
  }

  // Follows a CLUSTER NODES entry, an ASK and a MOVED, all of which must lead to
  // `expected_address`.
  void ExpectRoutingThrough(const std::string& seed_host, const std::string& expected_address) {
    Host host("redis://" + seed_host + ":" + cluster.node(0).port());
    ASSERT_TRUE(host.WaitForCachedValue(key, "old")) << host.daemon().GetLog();
    ASSERT_TRUE(host.WaitForStat("upstream_primaries_up", "3"));
    const std::string new_key = "{" + key + "}new";
    cluster.BeginSlotMigration(slot, 2, 1);
    EXPECT_TRUE(host.client().Set(new_key, "redirected"));
    EXPECT_EQ(host.Read(new_key), "redirected");
    cluster.FinishSlotMigration(slot, 2, 1);
    EXPECT_EQ(host.client().Delete(new_key), true);
    for (const std::size_t i : {1, 2}) {
      EXPECT_THAT(GetConnectedAddresses(cluster.node(i)), ElementsAre(expected_address));
    }
  }

  // The third primary has the highest epoch, and no node detects a failure during a test.
  RedisCluster cluster{false,
                       {"--bind", "127.0.0.1", "127.0.0.2", "--cluster-node-timeout", "60000"}};
  const std::string key = cluster.FindKeyOnPrimary(2, "key");
  const std::string slot = cluster.GetSlot(key);
};

TEST_F(ClusterTest, AddSlotsAfterPrimaryIsForgottenRoutesToLowerEpoch) {
  Host host(cluster.node(0).url());
  ASSERT_TRUE(host.WaitForCachedValue(key, "old"));
  cluster.node(2).process().Kill();
  for (const std::size_t i : {0, 1}) cluster.node(i).Run({"CLUSTER", "FORGET", cluster.id(2)});
  cluster.node(0).Run({"CLUSTER", "ADDSLOTS", slot});
  cluster.node(0).Run({"SET", key, "new"});
  EXPECT_TRUE(host.WaitForCachedValue(key, "new")) << host.daemon().GetLog();
  EXPECT_TRUE(host.WaitForStat("upstream_state", "up"));
  EXPECT_EQ(host.GetStat("upstream_primaries"), "2");
}

TEST_F(ClusterTest, DelSlotsOnLivePrimaryRoutesToLowerEpochDespiteOutdatedThirdView) {
  Host host(cluster.node(0).url(), {"--upstream-max-stale=400ms"});
  ASSERT_TRUE(host.WaitForCachedValue(key, "old"));
  cluster.node(2).Run({"CLUSTER", "DELSLOTS", slot});
  // A gossip message that is still in flight can restore the previous owner.
  ASSERT_TRUE(WaitUntil([&] {
    RedisClient client(cluster.node(0).socket());
    client.Call({"CLUSTER", "DELSLOTS", slot});
    client.Call({"CLUSTER", "ADDSLOTS", slot});
    return client.Call({"SET", key, "new"}).text == "OK";
  }));
  EXPECT_TRUE(host.WaitForCachedValue(key, "new")) << host.daemon().GetLog();
}

TEST_F(ClusterTest, UnrelatedServerAtPrimaryAddressIsRejected) {
  Host host(cluster.node(0).url());
  ASSERT_TRUE(host.WaitForCachedValue(key, "old"));
  const std::string other_key = cluster.FindKeyOnPrimary(1, "key");
  cluster.node(1).Run({"SET", other_key, "value"});
  cluster.node(2).process().Kill();
  const RedisProcess unrelated({"--port", cluster.node(2).port()});
  unrelated.Run({"MSET", key, "unrelated", other_key, "unrelated"});
  EXPECT_TRUE(WaitUntil([&] { return host.Read(key).contains("not a member of the cluster"); }));
  EXPECT_EQ(host.Read(other_key), "value");
  EXPECT_EQ(unrelated.GetCallCount("get"), 0);
}

TEST_F(ClusterTest, PrimaryWithoutReachableMajorityIsNotReadAfterMaxStale) {
  Host host(cluster.node(2).url(), {"--upstream-max-stale=400ms", "--upstream-timeout=300ms"});
  ASSERT_TRUE(host.WaitForCachedValue(key, "old"));
  cluster.node(0).process().Pause();
  std::this_thread::sleep_for(400ms);
  EXPECT_TRUE(host.WaitForCachedValue(key, "old"));

  cluster.node(1).process().Pause();
  std::this_thread::sleep_for(400ms);
  EXPECT_THAT(host.Read(key), testing::StartsWith("error: "));
  EXPECT_TRUE(WaitUntil([&] { return host.Read(key).contains("a majority of the cluster"); }));
  // The primary has not detected the loss of the majority.
  EXPECT_EQ(cluster.node(2).Run({"GET", key}), "old");

  cluster.node(0).process().Resume();
  EXPECT_TRUE(host.WaitForCachedValue(key, "old"));
}

TEST_F(ClusterTest, EndpointTypeIpIgnoresAnnouncedHostnames) {
  AnnounceHostname("127.0.0.2");
  ExpectRoutingThrough("127.0.0.2", "127.0.0.1");
}

TEST_F(ClusterTest, EndpointTypeHostnameConnectsToAnnouncedHostnames) {
  SetConfig("cluster-preferred-endpoint-type", "hostname");
  AnnounceHostname("127.0.0.2");
  ExpectRoutingThrough("127.0.0.1", "127.0.0.2");
}

TEST_F(ClusterTest, EndpointTypeHostnameWithoutHostnamesConnectsToIpAddresses) {
  SetConfig("cluster-preferred-endpoint-type", "hostname");
  ExpectRoutingThrough("127.0.0.2", "127.0.0.1");
}

TEST_F(ClusterTest, EndpointTypeUnknownConnectsToSeedHost) {
  SetConfig("cluster-preferred-endpoint-type", "unknown-endpoint");
  ExpectRoutingThrough("127.0.0.2", "127.0.0.2");
}

}  // namespace
}  // namespace larder::test
