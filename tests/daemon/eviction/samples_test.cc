// The merging of sampled reads and writes for the estimator.
#include <gtest/gtest.h>

#include <memory>
#include <random>

#include "daemon/estimate/cache_simulators.h"
#include "tests/support/seed.h"

namespace larder::test {
namespace {

constexpr std::uint64_t MakeSampledHash(std::uint64_t key) { return key << 32; }

class Samples : public testing::Test {
 protected:
  Samples() { log.SetThreshold(1); }

  void RecordRead(std::uint32_t key, bool hit) {
    ring->Add(ReadSample::FromHash(MakeSampledHash(key), header.sample_position, hit));
  }
  SampleBatch TakeBatch() {
    log.batch().AddReportedReads(*ring, consumed_count);
    return log.TakeBatch();
  }
  std::string TakeAndFormatBatch() {
    std::string text;
    for (const SampledAccess& access : TakeBatch().Merge()) {
      text += (access.is_read() ? "r" : "w") + std::to_string(access.key);
    }
    return text;
  }

  SegmentHeader header{};
  SampleLog log{header};
  std::unique_ptr<SampleRing> ring = std::make_unique<SampleRing>();
  std::uint32_t consumed_count = 0;
};

TEST_F(Samples, ReadsAndWritesAreMergedInOrder) {
  for (int batch = 0; batch < 2; ++batch) {
    RecordRead(1, false);
    log.RecordAccess(MakeSampledHash(1), AccessKind::kSet);
    log.RecordAccess(MakeSampledHash(9) + 1, AccessKind::kSet);  // Not sampled.
    RecordRead(1, true);
    RecordRead(1, true);  // A consecutive duplicate.
    RecordRead(2, true);
    log.RecordAccess(MakeSampledHash(2), AccessKind::kDelete);
    EXPECT_EQ(TakeAndFormatBatch(), "r1w1r1r2w2");
  }
}

TEST_F(Samples, SamplesAboveCapacityAreCountedAndDropped) {
  for (std::uint32_t key = 0; key < 100'000; ++key)
    log.RecordAccess(MakeSampledHash(key), AccessKind::kSet);
  for (std::uint32_t key = 0; key < 100'000; ++key) RecordRead(key, true);
  SampleBatch batch = TakeBatch();
  EXPECT_EQ(batch.Merge().size(), SampleRing::kSize + SampleBatch::kMaxLogged);
  EXPECT_EQ(batch.read_count(), 100'000);
}

TEST_F(Samples, OverflowKeepsTheLatestReadsInOrderWithTheirWrites) {
  for (std::uint32_t key = 0; key < 100'000; ++key) {
    RecordRead(key, false);
    log.RecordAccess(MakeSampledHash(key), AccessKind::kSet);
  }
  EXPECT_TRUE(TakeAndFormatBatch().ends_with("r99998w99998r99999w99999"));
}

TEST_F(Samples, OverflowDropsReadsThatPrecedeTheOldestLoggedWrite) {
  RecordRead(1, true);
  for (std::uint32_t key = 0; key < 100'000; ++key)
    log.RecordAccess(MakeSampledHash(key), AccessKind::kSet);
  EXPECT_FALSE(TakeAndFormatBatch().contains('r'));
}

TEST_F(Samples, CorruptRingYieldsBoundedBatches) {
  std::mt19937_64 random(GetTestSeed());
  CacheSimulators simulators(SimulationScale::Compute(kGiB, 150), 0);
  for (int round = 0; round < 20; ++round) {
    for (auto& sample : ring->samples) sample = random();
    ring->added_count += round % 2 == 0 ? random() : random() % 10'000;
    log.RecordAccess(MakeSampledHash(1), AccessKind::kSet, kNoDeadline, 100);
    const std::vector<SampledAccess> accesses = TakeBatch().Merge();
    ASSERT_LE(accesses.size(), SampleRing::kSize + 1);
    const auto misses =
        simulators.Simulate(accesses, kGiB, {*FindPolicy("allkeys-adaptive")}, 150, round);
    ASSERT_LT(misses[0], accesses.size());
  }
}

}  // namespace
}  // namespace larder::test
