// Under each policy, two processes write five times maxmemory while a third reads.
#include <gtest/gtest.h>

#include "tests/support/child_process.h"
#include "tests/support/local_cache.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kMaxmemory = 4 * kMiB;
constexpr std::size_t kValueBytes = 200;
constexpr int kGroupKeys = 400;
constexpr int kRounds = 40;
constexpr int kWriters = 2;
constexpr int kKeysPerRound = 5 * kMaxmemory / kValueBytes / kRounds / kWriters + 1;

// The key groups are written first, and differ only in TTL and access pattern.
class PolicyTest : public testing::TestWithParam<Policy> {
 protected:
  static bool WriteGroup(Client& writer, const std::string& group, int key_count,
                         const SetOptions& options) {
    for (int i = 0; i < key_count; ++i) {
      const std::string key = group + ":" + std::to_string(i);
      const Result<void> result = writer.Set(key, MakeValue(key, 0, kValueBytes), options);
      const bool may_reject = GetParam().ranking == Ranking::kNone;
      if (!result && !(may_reject && result.error().code == ErrorCode::kOutOfMemory)) return false;
    }
    return true;
  }

  // Runs one process's workload for `round`, and returns its exit code.
  int RunWorkload(int process_index, int round) {
    Client process_client = cache.Open();
    if (process_index < kWriters) {
      const std::string group =
          "flood" + std::to_string(process_index) + "-" + std::to_string(round);
      return WriteGroup(process_client, group, kKeysPerRound, {.ttl = 2h}) ? 0 : 1;
    }
    std::string value;
    for (int i = 0; i < 10 * kGroupKeys; ++i) {
      const std::string key = "read:" + std::to_string(i % kGroupKeys);
      if (process_client.Get(key, value) && !CheckValue(key, value)) return 2;
    }
    return WriteGroup(process_client, "rewritten", kGroupKeys, {.ttl = 1h}) ? 0 : 1;
  }

  void RunRound(int round) {
    std::vector<ChildProcess> children;
    children.reserve(kWriters + 1);
    for (int process_index = 0; process_index <= kWriters; ++process_index) {
      children.push_back(ChildProcess::Fork([&] { return RunWorkload(process_index, round); }));
    }
    for (ChildProcess& child : children) {
      do {
        ASSERT_LE(cache.GetStat("used_memory"), kMaxmemory);
      } while (!child.Wait(1ms));
      ASSERT_EQ(child.Wait(), 0) << child.GetErrors();
    }
  }

  // Returns the fraction of the keys in `group` that still exist.
  double GetRemainingFraction(const std::string& group, int key_count = kGroupKeys) {
    int found_count = 0;
    for (int i = 0; i < key_count; ++i)
      found_count += client.Exists(group + ":" + std::to_string(i)) ? 1 : 0;
    return static_cast<double>(found_count) / key_count;
  }

  void ExpectKeptIf(bool should_keep, const std::string& group) {
    if (should_keep) {
      EXPECT_GT(GetRemainingFraction(group), 0.97) << group;
    } else {
      EXPECT_LT(GetRemainingFraction(group), 0.15) << group;
    }
  }

  LocalCache cache{kMaxmemory, GetParam().name};
  Client client = cache.Open();
};

TEST_P(PolicyTest, ExpectedKeysSurviveWritingFiveTimesMaxmemory) {
  ASSERT_TRUE(WriteGroup(client, "permanent", kGroupKeys, {}));
  ASSERT_TRUE(WriteGroup(client, "long-lived", kGroupKeys, {.ttl = 9h}));
  for (const char* group : {"read", "rewritten", "untouched"}) {
    ASSERT_TRUE(WriteGroup(client, group, kGroupKeys, {.ttl = 1h}));
  }
  for (int round = 0; round < kRounds; ++round) ASSERT_NO_FATAL_FAILURE(RunRound(round));

  const Ranking ranking = GetParam().ranking;
  const std::string last_flood = "flood0-" + std::to_string(kRounds - 1);
  if (ranking == Ranking::kNone) {
    for (const char* group : {"permanent", "long-lived", "read", "rewritten", "untouched"}) {
      EXPECT_EQ(GetRemainingFraction(group), 1) << group;
    }
    EXPECT_EQ(GetRemainingFraction(last_flood), 0);
    EXPECT_EQ(cache.GetStat("evicted_keys"), 0);
  } else {
    if (GetParam().volatile_only) {
      EXPECT_EQ(GetRemainingFraction("permanent"), 1);
    } else {
      ExpectKeptIf(false, "permanent");
    }
    const bool ignores_reads =
        ranking == Ranking::kLrm || ranking == Ranking::kRandom || ranking == Ranking::kTtl;
    ExpectKeptIf(false, "untouched");
    ExpectKeptIf(!ignores_reads, "read");
    ExpectKeptIf(ranking == Ranking::kTtl, "long-lived");
    if (ranking != Ranking::kRandom && ranking != Ranking::kTtl) ExpectKeptIf(true, "rewritten");
    EXPECT_GT(GetRemainingFraction(last_flood), 0.5);
    EXPECT_GT(cache.GetStat("evicted_keys"), 4 * kMaxmemory / kValueBytes);
  }

  const Stats stats = cache->stats().CollectStats();
  EXPECT_GT(GetStatValue(stats, "used_memory"), kMaxmemory * 0.95);
  EXPECT_EQ(GetStatValue(stats, "allocator_corrections"), 0);
  EXPECT_EQ(GetStatValue(stats, "used_memory"),
            GetStatValue(stats, "allocator_allocated") + GetStatValue(stats, "index_bytes"));
}

INSTANTIATE_TEST_SUITE_P(All, PolicyTest, testing::ValuesIn(kPolicies), [](const auto& info) {
  std::string name(info.param.name);
  std::ranges::replace(name, '-', '_');
  return name;
});

}  // namespace
}  // namespace larder::test
