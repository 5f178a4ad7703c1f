#include <gtest/gtest.h>

#include "tests/daemon/eviction/test_store.h"
#include "tests/daemon/eviction/workloads.h"
#include "tests/support/seed.h"

namespace larder::test {
namespace {

constexpr std::uint64_t kEntryCount = 2000;

double MeasureHitRatio(TestStore& store, const Keys& trace) {
  double hit_count = 0;
  for (const std::uint64_t key : trace) hit_count += store.ReadThrough(key) ? 1 : 0;
  return hit_count / static_cast<double>(trace.size());
}

double MeasureHitRatio(std::string_view policy, const Keys& trace) {
  TestStore store(policy, 16 * kMiB);
  store->SetMaxKeys(kEntryCount);
  return MeasureHitRatio(store, trace);
}

TEST(Adaptive, HitRatioExceedsLruUnderScans) {
  const Keys trace =
      InsertScans(GenerateZipfTrace(20 * kEntryCount, 50'000, GetTestSeed()), kEntryCount);
  EXPECT_GT(MeasureHitRatio("allkeys-adaptive", trace),
            MeasureHitRatio("allkeys-lru", trace) + 0.04);
}

TEST(Adaptive, RetainsPartOfALoopLargerThanCapacity) {
  const Keys trace = GenerateLoopTrace(2 * kEntryCount, 100'000);
  EXPECT_LT(MeasureHitRatio("allkeys-lru", trace), 0.02);
  EXPECT_GT(MeasureHitRatio("allkeys-adaptive", trace), 0.4);  // The optimum is below 0.5.
}

TEST(Adaptive, MissRatioIsWithinThreePercentOfLruOnRecencyTrace) {
  const Keys trace = GenerateRecencyTrace(2 * kEntryCount, 100'000, GetTestSeed());
  EXPECT_LT(1 - MeasureHitRatio("allkeys-adaptive", trace),
            1.03 * (1 - MeasureHitRatio("allkeys-lru", trace)));
}

TEST(Adaptive, AdaptsToANewWorkingSet) {
  TestStore store("allkeys-adaptive", 16 * kMiB);
  store->SetMaxKeys(kEntryCount);
  MeasureHitRatio(store, GenerateZipfTrace(20 * kEntryCount, 100'000, GetTestSeed()));
  Keys shifted_trace = GenerateLoopTrace(kEntryCount * 3 / 4, 6 * kEntryCount);
  for (std::uint64_t& key : shifted_trace) key += 1'000'000;
  MeasureHitRatio(store, shifted_trace);
  EXPECT_GT(MeasureHitRatio(store, shifted_trace), 0.97);
}

TEST(Adaptive, RetainsSmallEntriesOverEquallyPopularLargeOnes) {
  constexpr std::uint64_t kKeysPerSize = 3000;
  TestStore store("allkeys-adaptive", kMiB);
  FastRandom random(GetTestSeed());
  for (int i = 0; i < 60'000; ++i) {
    const std::uint64_t key = random.NextBelow(2 * kKeysPerSize);
    store.ReadThrough(key, key < kKeysPerSize ? 100 : 4000);
  }
  EXPECT_GT(store.CountPresent(0, kKeysPerSize), kKeysPerSize * 85 / 100);
  EXPECT_LT(store.CountPresent(kKeysPerSize, 2 * kKeysPerSize), kKeysPerSize / 10);
}

TEST(Adaptive, RanksAnEntryByItsLatestSize) {
  TestStore store("allkeys-adaptive", kMiB);
  store.Fill(0, 2000);
  for (std::uint64_t key = 0; key < 2000; ++key) store.Set(key, {}, key < 100 ? 4000 : 100);
  store.Fill(2000, 4500);
  EXPECT_LT(store.CountPresent(0, 100), 90);
  EXPECT_GT(store.CountPresent(100, 2000), 1850);
}

TEST(Adaptive, VolatilePolicyNeverEvictsKeysWithoutTtl) {
  TestStore store("volatile-adaptive", kMiB);
  store.Fill(0, 3000);
  store.Fill(3000, 30'000, store.MakeTtlOptions());
  EXPECT_EQ(store.CountPresent(0, 3000), 3000);
  EXPECT_GT(store.GetStat("evicted_keys"), 20'000);
}

TEST(Adaptive, GhostsCountAgainstMaxmemoryAndOnlyUnderThisPolicy) {
  TestStore store("allkeys-lru", kMiB);
  store.Fill(0, 10'000);
  EXPECT_EQ(store.GetStat("ghost_bytes"), 0);

  store.SetPolicy("allkeys-adaptive");
  for (std::uint64_t key = 10'000; key < 20'000; key += 100) {
    store.Fill(key, key + 100);
    store->Maintain();
    ASSERT_LE(store.GetStat("used_memory"), kMiB);
  }
  EXPECT_GE(store.GetStat("ghost_bytes"), 5 * store.GetStat("keys"));
  EXPECT_LE(store.GetStat("ghost_bytes"), 12 * store.GetStat("keys"));
  EXPECT_EQ(store.GetStat("used_memory"),
            store.GetStat("allocator_allocated") + store.GetStat("index_bytes"));

  store.SetPolicy("allkeys-lru");
  EXPECT_EQ(store.GetStat("ghost_bytes"), 0);
}

TEST(Adaptive, DeletingAllKeysFreesGhostMemory) {
  TestStore store("allkeys-adaptive", kMiB);
  store.Fill(0, 20'000);
  for (ScanCursor cursor; !cursor.done();) store->DeleteBatch({""}, cursor);
  store->Maintain();
  EXPECT_EQ(store.GetStat("ghost_bytes"), 0);
}

TEST(Adaptive, AccessHistorySurvivesACleanRestart) {
  TestStore store("allkeys-adaptive", kMiB);
  for (std::uint64_t round = 1; round <= 20; ++round) {
    MeasureHitRatio(store, GenerateLoopTrace(1000, 1000));
    store.Fill(round * 1000, (round + 1) * 1000);
  }
  store.Restart(std::chrono::hours(5));
  store.Fill(100'000, 108'000);  // Under LRU, these would evict all earlier keys.
  EXPECT_GT(store.CountPresent(0, 1000), 950);
}

}  // namespace
}  // namespace larder::test
