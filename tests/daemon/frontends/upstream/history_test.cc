// No read is staler than upstream-max-stale under server and daemon failures.
#include "tests/daemon/frontends/upstream/history.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/redis_process.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr std::chrono::milliseconds kMaxStale = 400ms;

// Gives the readers time to observe an entry that should have expired.
void SleepPastMaxStale() { std::this_thread::sleep_for(2 * kMaxStale); }

struct HostPair {
  HostPair(const std::string& url, std::vector<std::string> keys,
           const std::string& max_stale = "400ms")
      : first(url, {"--upstream-max-stale", max_stale, "--upstream-timeout=300ms"}),
        second(url, {"--upstream-max-stale", max_stale, "--upstream-timeout=300ms"}),
        history({&first, &second}, std::move(keys)) {}

  void ExpectNoStaleReads() {
    EXPECT_TRUE(history.WaitForProgress()) << first.daemon().GetLog() << second.daemon().GetLog();
    // Without cache hits, the staleness check would be vacuous.
    EXPECT_TRUE(WaitUntil([&] {
      return first.GetStat("keyspace_hits") != "0" && second.GetStat("keyspace_hits") != "0";
    }));
    EXPECT_EQ(history.FindViolations(kMaxStale), "");
  }

  Host first;
  Host second;
  HistoryChecker history;
};

class ServerHistoryTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(history.WaitForProgress()); }
  void TearDown() override { hosts.ExpectNoStaleReads(); }

  RedisProcess redis;
  HostPair hosts{redis.url(), {"a", "b", "c", "d"}};
  HistoryChecker& history = hosts.history;
};

TEST_F(ServerHistoryTest, FlushAllAndKilledConnections) {
  for (int round = 0; round < 10; ++round) {
    history.RecordDeleteAll([&] { redis.Run({"FLUSHALL"}); });
    ASSERT_TRUE(history.WaitForProgress());
    redis.Run({"CLIENT", "KILL", "TYPE", "normal"});
    ASSERT_TRUE(history.WaitForProgress());
  }
  // Without writes, only FLUSHALL can invalidate the mirrored entries.
  history.RunBetweenWrites([&] {
    std::this_thread::sleep_for(20ms);
    history.RecordDeleteAll([&] { redis.Run({"FLUSHALL"}); });
    SleepPastMaxStale();
  });
}

TEST_F(ServerHistoryTest, KilledAndPausedServer) {
  history.RecordDeleteAll([&] { redis.Start(); });
  ASSERT_TRUE(history.WaitForProgress());
  redis.process().Pause();
  SleepPastMaxStale();
  redis.process().Resume();
}

TEST_F(ServerHistoryTest, KilledAndPausedDaemon) {
  DaemonProcess& daemon = hosts.first.daemon();
  daemon.Kill();
  SleepPastMaxStale();
  daemon.Start();
  ASSERT_TRUE(history.WaitForProgress());
  daemon.Pause();
  SleepPastMaxStale();
  daemon.Resume();
  ASSERT_TRUE(history.WaitForProgress());
  // Restarts before the mirrored entries expire.
  daemon.Start();
}

TEST(HistoryTest, CheckerDetectsStaleReadsOfHostWithLargerMaxStale) {
  const RedisProcess redis;
  HostPair hosts(redis.url(), {"a", "b"}, "10m");
  ASSERT_TRUE(hosts.history.WaitForProgress());
  hosts.history.RunBetweenWrites([&] {
    ASSERT_TRUE(hosts.first.WaitForCachedValue("b", redis.Run({"GET", "b"})));
    hosts.first.daemon().Pause();
  });
  SleepPastMaxStale();
  EXPECT_TRUE(WaitUntil(
      [&, since = redis.GetCallCount("set")] { return redis.GetCallCount("set") > since; }));
  SleepPastMaxStale();
  hosts.first.daemon().Resume();
  EXPECT_THAT(hosts.history.FindViolations(kMaxStale), HasSubstr("host 0 read version"));
}

std::vector<std::string> MakeTwoKeysPerPrimary(RedisCluster& cluster) {
  std::vector<std::string> keys;
  for (std::size_t primary = 0; primary < RedisCluster::kPrimaryCount; ++primary) {
    const std::string tag = "{" + cluster.FindKeyOnPrimary(primary, "tag") + "}";
    keys.insert(keys.end(), {tag + "a", tag + "b"});
  }
  return keys;
}

// Replication is asynchronous, and a write lost in a failover would look like a stale read.
void WaitForReplication(RedisCluster& cluster, std::size_t primary) {
  RedisClient connection(cluster.node(primary).socket());
  connection.Run({"SET", cluster.FindKeyOnPrimary(primary, "marker"), ""});
  ASSERT_EQ(connection.Run({"WAIT", "1", "25000"}), "1");
}

// All scenarios share one cluster, because it takes seconds to form.
TEST(ClusterHistoryTest, ReshardingAndEveryKindOfFailover) {
  RedisCluster cluster;
  const std::vector<std::string> keys = MakeTwoKeysPerPrimary(cluster);
  HostPair hosts(cluster.node(0).url(), keys);
  HistoryChecker& history = hosts.history;
  ASSERT_TRUE(history.WaitForProgress());
  EXPECT_TRUE(hosts.first.WaitForStat("upstream_primaries_up", "3"));

  const std::string slot = cluster.GetSlot(keys[0]);
  for (const auto& [from, to] : {std::pair(0, 1), std::pair(1, 2), std::pair(2, 0)}) {
    cluster.BeginSlotMigration(slot, from, to);
    ASSERT_TRUE(history.WaitForProgress());
    cluster.FinishSlotMigration(slot, from, to);
    ASSERT_TRUE(history.WaitForProgress());
  }

  // The source node sends no invalidation for a key that is created in a migrating slot.
  const std::string new_key = cluster.FindKeyOnPrimary(1, "late");
  const Host idle_host(cluster.node(2).url(), {"--upstream-max-stale=400ms"});
  ASSERT_TRUE(idle_host.WaitForCachedValue(new_key, kMiss));
  cluster.BeginSlotMigration(cluster.GetSlot(new_key), 1, 2);
  ASSERT_TRUE(WaitUntil([&] { return hosts.second.client().Set(new_key, "created").has_value(); }));
  std::this_thread::sleep_for(kMaxStale);
  EXPECT_NE(idle_host.Read(new_key), kMiss);
  cluster.FinishSlotMigration(cluster.GetSlot(new_key), 1, 2);
  EXPECT_TRUE(idle_host.WaitForCachedValue(new_key, "created"));

  // Kills the daemons' seed node.
  const Host long_max_stale_host(cluster.node(0).url());
  ASSERT_TRUE(long_max_stale_host.WaitForStat("upstream_primaries_up", "3"));
  history.RunBetweenWrites([&] {
    WaitForReplication(cluster, 0);
    cluster.node(0).process().Kill();
  });
  ASSERT_TRUE(history.WaitForProgress());
  EXPECT_TRUE(long_max_stale_host.WaitForValue(cluster.FindKeyOnPrimary(0, "marker"), ""));

  history.RunBetweenWrites([&] {
    WaitForReplication(cluster, 1);
    cluster.node(1).process().Pause();
  });
  ASSERT_TRUE(history.WaitForProgress());
  SleepPastMaxStale();

  // Manual failover: the old primary keeps responding, as a replica.
  ASSERT_TRUE(WaitUntil([&] {
    if (cluster.IsServingPrimary(5)) return true;
    RedisClient(cluster.node(5).socket()).Call({"CLUSTER", "FAILOVER"});
    return WaitUntil([&] { return cluster.IsServingPrimary(5); }, 6s);
  }));
  ASSERT_TRUE(history.WaitForProgress());
  SleepPastMaxStale();
  EXPECT_TRUE(hosts.first.WaitForStat("upstream_state", "up"));
  hosts.ExpectNoStaleReads();
}

}  // namespace
}  // namespace larder::test
