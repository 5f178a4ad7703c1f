// The adaptive policies against LRU, on workloads that favour LRU.
#include "tests/daemon/eviction/scenarios.h"

#include <gtest/gtest.h>

#include "tests/daemon/eviction/test_store.h"
#include "tests/support/seed.h"

namespace larder::test {
namespace {

constexpr std::uint64_t kMaxmemory = 4 * kMiB;

struct MissCounts {
  double total = 0;
  double sessions = 0;
};

// Every entry has a TTL, so that the volatile policies can evict it.
MissCounts RunOperations(TestStore& store, const Operations& operations,
                         bool delete_read_sessions = false) {
  using enum Operation::Kind;
  const WriteOptions write_options = store.MakeTtlOptions();
  MissCounts miss_counts;
  for (const auto& [kind, key, value_size] : operations) {
    if (kind != kWrite) {
      const bool is_hit = store.Get(key);
      if (kind == kRead && delete_read_sessions) store->Delete(store->MakeKey(std::to_string(key)));
      if (is_hit) continue;
      ++miss_counts.total;
      miss_counts.sessions += key >= kFirstSessionKey ? 1 : 0;
    }
    if (kind == kRead) continue;
    EXPECT_EQ(store.Set(key, write_options, value_size), Status::kOk);
  }
  return miss_counts;
}

MissCounts CountMisses(std::string_view policy, std::uint64_t maxmemory, const Phases& phases) {
  TestStore store(policy, maxmemory);
  RunOperations(store, phases.warm_up);
  return RunOperations(store, phases.measured);
}

class AdaptiveScenario : public testing::TestWithParam<Scenario> {};

INSTANTIATE_TEST_SUITE_P(Scenarios, AdaptiveScenario, testing::ValuesIn(GetScenarios()),
                         [](const auto& info) { return std::string(info.param.name); });

TEST_P(AdaptiveScenario, MissCountIsWithinTheBoundRelativeToLru) {
  const Phases phases = GetParam().generate_phases(kMaxmemory, GetTestSeed());
  const double miss_factor = CountMisses("allkeys-adaptive", kMaxmemory, phases).total /
                             CountMisses("allkeys-lru", kMaxmemory, phases).total;
  RecordProperty("miss_factor", std::to_string(miss_factor));
  EXPECT_LT(miss_factor, kMaxMissFactor);
}

class AdaptiveSessions : public testing::TestWithParam<const char*> {};

INSTANTIATE_TEST_SUITE_P(Policies, AdaptiveSessions,
                         testing::Values("allkeys-adaptive", "volatile-adaptive"));

// About 1,600 sessions of 2 to 4 KB, each read after 3,200 requests for 1 KB pages.
TEST_P(AdaptiveSessions, BurstOfANewSizeSurvivesUntilItsFirstRead) {
  for (const double warm_up_request_count : {0.5, 3.0, 20.0}) {
    const Phases phases = GenerateSessions({.warm_up_request_count = warm_up_request_count},
                                           16 * kMiB, GetTestSeed());
    EXPECT_LT(CountMisses(GetParam(), 16 * kMiB, phases).sessions, 16) << warm_up_request_count;
  }
}

TEST_P(AdaptiveSessions, BurstAfterARestartSurvivesUntilItsFirstRead) {
  const Phases phases = GenerateSessions({}, kMaxmemory, GetTestSeed());
  TestStore store(GetParam(), kMaxmemory);
  RunOperations(store, phases.warm_up);
  store.Restart(std::chrono::seconds(1));
  EXPECT_LT(RunOperations(store, phases.measured).sessions, 4);
}

// About 20,000 sessions. There are no ghost hits, so only the control group detects their reads.
TEST_P(AdaptiveSessions, StreamOfThePageSizeIsRetainedWithoutWritesAfterMisses) {
  const Phases phases =
      GenerateSessions({.session_size = {1000, 1000}, .session_count = 5, .read_delay = 0.4},
                       kMaxmemory, GetTestSeed());
  for (const bool delete_read_sessions : {false, true}) {
    TestStore store(GetParam(), kMaxmemory);
    RunOperations(store, phases.warm_up);
    EXPECT_LT(RunOperations(store, phases.measured, delete_read_sessions).sessions, 4000)
        << delete_read_sessions;
  }
}

}  // namespace
}  // namespace larder::test
