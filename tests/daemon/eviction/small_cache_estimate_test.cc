// Compares CacheSimulators for caches below 1 MiB with real stores of the simulated sizes.
#include <gtest/gtest.h>

#include <ranges>

#include "daemon/estimate/cache_simulators.h"
#include "tests/daemon/eviction/test_store.h"
#include "tests/daemon/eviction/workloads.h"
#include "tests/support/seed.h"

namespace larder::test {
namespace {

using MissRatios = std::array<double, CacheSimulators::kSizeFactors.size()>;

double MeasureMissRatio(std::string_view policy, std::uint64_t maxmemory, const Keys& trace) {
  TestStore store(policy, maxmemory);
  double miss_count = 0;
  for (const std::uint64_t key : trace) miss_count += store.ReadThrough(key) ? 0 : 1;
  return miss_count / static_cast<double>(trace.size());
}

MissRatios EstimateMissRatios(std::string_view policy, std::uint64_t maxmemory, const Keys& trace) {
  constexpr double kEntryBytes = 150;
  const SimulationScale scale = SimulationScale::Compute(maxmemory, kEntryBytes);
  TestStore store(policy, maxmemory);
  store->samples().SetThreshold(scale.threshold());
  CacheSimulators simulators(scale, store->now_ms());
  MissRatios miss_ratios{};
  for (const auto batch : trace | std::views::chunk(1000)) {
    for (const std::uint64_t key : batch) store.ReadThrough(key);
    const CacheSimulators::MissCounts misses =
        simulators.Simulate(store->samples().TakeBatch().Merge(), maxmemory, store->eviction(),
                            kEntryBytes, store->now_ms());
    for (std::size_t i = 0; i < misses.size(); ++i) {
      miss_ratios[i] +=
          static_cast<double>(misses[i]) / scale.key_fraction / static_cast<double>(trace.size());
    }
  }
  return miss_ratios;
}

class SmallCacheEstimate : public testing::TestWithParam<std::tuple<const char*, std::uint64_t>> {};

INSTANTIATE_TEST_SUITE_P(Sizes, SmallCacheEstimate,
                         testing::Combine(testing::Values("allkeys-lru", "allkeys-adaptive"),
                                          testing::Values(64 * kKiB, 128 * kKiB, 512 * kKiB)));

// The estimator uses only these differences between the simulators.
TEST_P(SmallCacheEstimate, MissRatioDifferencesAreWithinFivePointsOfRealStores) {
  const auto [policy, maxmemory] = GetParam();
  const Keys trace = GenerateRecencyTrace(maxmemory / 64, 80'000, GetTestSeed());
  const MissRatios estimated = EstimateMissRatios(policy, maxmemory, trace);
  const double same_size_ratio = MeasureMissRatio(policy, maxmemory, trace);
  for (std::size_t i = 0; i < estimated.size(); ++i) {
    if (i == CacheSimulators::kSameSizeIndex) continue;
    const auto limit = static_cast<std::uint64_t>(static_cast<double>(maxmemory) *
                                                  CacheSimulators::kSizeFactors[i]);
    EXPECT_NEAR(estimated[i] - estimated[CacheSimulators::kSameSizeIndex],
                MeasureMissRatio(policy, limit, trace) - same_size_ratio, 0.05)
        << "maxmemory " << limit;
  }
}

}  // namespace
}  // namespace larder::test
