// Victim selection with incomplete or corrupt access history.
#include <gtest/gtest.h>

#include <random>

#include "tests/daemon/eviction/test_store.h"
#include "tests/support/seed.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;

// Slightly below the capacity of a 1 MiB store.
constexpr std::uint64_t kKeys = 6000;

TEST(Victims, KeyIdleForAFullClockPeriodIsEvictedFirst) {
  TestStore store("allkeys-lru", kMiB);
  store.Fill(0, kKeys / 2);
  store.AdvanceTime(std::chrono::seconds(1 << 24) - 1h, 1000);
  store.Fill(kKeys / 2, kKeys);
  store.AdvanceTime(1h, 100);
  store.Fill(kKeys, kKeys * 3 / 2);
  EXPECT_LT(store.CountPresent(0, kKeys / 2), kKeys / 2 * 8 / 10);
  EXPECT_GT(store.CountPresent(kKeys / 2, kKeys), kKeys / 2 * 98 / 100);
}

TEST(Victims, PolicyChangePreservesAccessHistory) {
  constexpr std::array kPolicyNames = {"allkeys-lru", "allkeys-lfu", "allkeys-adaptive"};
  for (std::size_t pair_index = 0; pair_index < kPolicyNames.size() * kPolicyNames.size();
       ++pair_index) {
    const char* from = kPolicyNames[pair_index / kPolicyNames.size()];
    const char* to = kPolicyNames[pair_index % kPolicyNames.size()];
    if (from == to) continue;
    TestStore store(from, kMiB);
    store.Fill(0, kKeys);
    store.AdvanceTime(2s);
    for (std::uint64_t key = 0; key < kKeys / 4; ++key) store.Get(key);
    store.SetPolicy(to);
    store.AdvanceTime(2s);
    store.Fill(kKeys, kKeys * 3 / 2);
    EXPECT_GT(store.GetStat("evicted_keys"), kKeys / 6);
    EXPECT_GT(store.CountPresent(0, kKeys / 4), kKeys / 4 * 98 / 100) << from << " to " << to;
  }
}

TEST(Victims, CorruptAccessWordsAffectOnlyVictimSelection) {
  std::mt19937 random(GetTestSeed());
  for (const Policy& policy : kPolicies) {
    if (policy.ranking == Ranking::kNone) continue;
    SCOPED_TRACE(policy.name);
    TestStore store(policy.name, kMiB);
    for (std::uint64_t round = 0; round < 8; ++round) {
      store.Fill(round * kKeys / 2, (round + 1) * kKeys / 2, store.MakeTtlOptions());
      ASSERT_LE(store.GetStat("used_memory"), kMiB);
      store.CorruptAccessWords([&] { return round % 2 == 0 ? random() : ~AccessWord{0}; });
      const KeyInfo newest = store.Inspect((round + 1) * kKeys / 2 - 1).value();
      EXPECT_GE(newest.idle.value_or(0ms), 0ms);
      store.AdvanceTime(5s);
    }
    EXPECT_GT(store.GetStat("keys"), kKeys);
  }
}

TEST(Victims, SparseVolatileKeysAreAllEvictedBeforeAWriteIsRejected) {
  constexpr std::uint64_t kTtlKeyInterval = 1000;
  for (const Policy& policy : kPolicies) {
    if (!policy.volatile_only) continue;
    SCOPED_TRACE(policy.name);
    TestStore store(policy.name, 16 * kMiB);
    std::uint64_t written_count = 0;
    Status status = Status::kOk;
    while ((status = store.Set(written_count, written_count % kTtlKeyInterval == 0
                                                  ? store.MakeTtlOptions()
                                                  : WriteOptions{})) == Status::kOk) {
      ++written_count;
    }
    const std::uint64_t ttl_key_count = (written_count + kTtlKeyInterval - 1) / kTtlKeyInterval;
    EXPECT_EQ(status, Status::kFullNoTtlKeys);
    EXPECT_GT(ttl_key_count, 100);
    EXPECT_EQ(store.GetStat("keys_with_ttl"), 0);
    EXPECT_EQ(store.GetStat("evicted_keys"), ttl_key_count);
    EXPECT_EQ(store.GetStat("keys"), written_count - ttl_key_count);
  }
}

}  // namespace
}  // namespace larder::test
