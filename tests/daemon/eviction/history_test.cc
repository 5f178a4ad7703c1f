// The LFU counter and idle time, across clock wraparound and policy changes.
#include <gtest/gtest.h>

#include <cmath>

#include "tests/daemon/eviction/test_store.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::days;

int GetFrequency(TestStore& store, std::uint64_t key) {
  return store.Inspect(key).value().frequency.value();
}

double GetIdleSeconds(TestStore& store, std::uint64_t key) {
  return std::chrono::duration<double>(store.Inspect(key).value().idle.value()).count();
}

TEST(Frequency, MatchesTheTableThatRedisPublishes) {
  constexpr std::array kHits = {100, 1000, 100'000, 1'000'000};
  const std::map<std::uint32_t, std::array<int, 4>> table = {{0, {104, 255, 255, 255}},
                                                             {1, {18, 49, 255, 255}},
                                                             {10, {10, 18, 142, 255}},
                                                             {100, {8, 11, 49, 143}}};
  constexpr int kTrialCount = 8;
  TestStore store("allkeys-lfu", kMiB);
  for (const auto& [factor, published] : table) {
    store.settings().lfu_log_factor = factor;
    store.SetPolicy("allkeys-lfu");
    std::array<double, kHits.size()> mean{};
    for (int trial = 0; trial < kTrialCount; ++trial) {
      const Key key = store->MakeKey("key");
      store->Delete(key);
      store->Set(key, "the first hit", {});
      int hits = 1;
      int counter = 0;
      for (std::size_t column = 0; column < kHits.size(); ++column) {
        for (; hits < kHits[column] && counter != 255; ++hits) store->Get(key);
        counter = store->Inspect(key).value().frequency.value();
        mean[column] += counter / double{kTrialCount};
      }
    }
    for (std::size_t column = 0; column < kHits.size(); ++column) {
      // A table value that is not deterministic is one sample with this standard deviation.
      const bool is_deterministic = factor == 0 || published[column] == 255;
      const double deviation = is_deterministic ? 0 : std::sqrt((published[column] - 5) / 3.0);
      EXPECT_NEAR(mean[column], published[column], 3 * deviation)
          << "factor " << factor << ", " << kHits[column] << " hits";
    }
  }
}

TEST(Frequency, StartsAtFiveAndSurvivesAnOverwriteButNotADelete) {
  TestStore store("allkeys-lfu", kMiB);
  store.settings().lfu_log_factor = 0;
  store.SetPolicy("allkeys-lfu");
  store.Set(1);
  EXPECT_EQ(GetFrequency(store, 1), 5);
  store.Get(1);
  store.Set(1);
  store.Set(1, {.only_if_absent = true});
  EXPECT_EQ(GetFrequency(store, 1), 8);
  store->Delete(store->MakeKey("1"));
  store.Set(1);
  EXPECT_EQ(GetFrequency(store, 1), 5);
}

TEST(Frequency, DecrementsOncePerDecayPeriod) {
  TestStore store("allkeys-lfu", kMiB);
  store.settings().lfu_decay_minutes = 10;
  store.SetPolicy("allkeys-lfu");
  store.Set(1);
  store.SetFrequency(1, 20);
  store.AdvanceTime(9min);
  EXPECT_EQ(GetFrequency(store, 1), 20);
  store.AdvanceTime(161min);
  EXPECT_EQ(GetFrequency(store, 1), 3);
  store.Get(1);  // Below 5, every hit increments the counter.
  EXPECT_EQ(GetFrequency(store, 1), 4);
  store.AdvanceTime(100min);
  EXPECT_EQ(GetFrequency(store, 1), 0);
}

TEST(Frequency, NeverDecaysWithADecayTimeOfZero) {
  TestStore store("allkeys-lfu", kMiB);
  store.settings().lfu_decay_minutes = 0;
  store.SetPolicy("allkeys-lfu");
  store.Set(1);
  store.SetFrequency(1, 20);
  store.AdvanceTime(days(100), 100);
  EXPECT_EQ(GetFrequency(store, 1), 20);
}

TEST(Frequency, DecaysAcrossMinuteCounterWraparoundAndStaysZero) {
  constexpr std::chrono::minutes kWrap(1 << 16);
  TestStore store("allkeys-lfu", kMiB);
  store.AdvanceTime(kWrap - 5min, 100);
  store.Set(1);
  store.SetFrequency(1, 200);
  store.AdvanceTime(10min);
  EXPECT_EQ(GetFrequency(store, 1), 190);
  store.AdvanceTime(kWrap - 10min, 100);
  EXPECT_EQ(GetFrequency(store, 1), 0);
}

class IdleTime : public testing::TestWithParam<const char*> {
 protected:
  TestStore store{GetParam(), 2 * kMiB};
};

INSTANTIATE_TEST_SUITE_P(Policies, IdleTime, testing::Values("allkeys-lru", "allkeys-adaptive"));

TEST_P(IdleTime, CountsFromTheLastAccess) {
  store.Fill(0, 3);
  store.AdvanceTime(100s, 100);
  store.Get(1);
  store.Set(2);
  store.AdvanceTime(20s, 20);
  EXPECT_NEAR(GetIdleSeconds(store, 0), 120, 1);
  EXPECT_NEAR(GetIdleSeconds(store, 1), 20, 1);
  EXPECT_NEAR(GetIdleSeconds(store, 2), 20, 1);
  EXPECT_FALSE(store.Inspect(0).value().frequency);
}

TEST_P(IdleTime, MeasuresElapsedTimeAlthoughInsertsAdvanceTheClock) {
  store.Set(0);
  store.AdvanceTime(50s, 50);
  store.Fill(1, 5000);
  store.AdvanceTime(10s, 10);
  EXPECT_NEAR(GetIdleSeconds(store, 0), 60, 1);
  EXPECT_NEAR(GetIdleSeconds(store, 2500), 10, 1);
}

TEST_P(IdleTime, CanBeSet) {
  store.Fill(0, 2);
  store.SetIdleTime(0, 90s);
  store.SetIdleTime(1, days(10));
  EXPECT_NEAR(GetIdleSeconds(store, 0), 90, 1);
  EXPECT_NEAR(GetIdleSeconds(store, 1), 864'000, 864);
}

TEST_P(IdleTime, SurvivesClockWraparoundAndSaturatesAtAbout97Days) {
  constexpr std::chrono::seconds kWrap(1 << 24);
  store.Fill(0, 2);
  store.AdvanceTime(kWrap - 100s, 1000);
  store.Get(1);
  store.AdvanceTime(200s, 200);
  EXPECT_NEAR(GetIdleSeconds(store, 1), 200, 1);
  EXPECT_GE(GetIdleSeconds(store, 0), 96 * 86'400);
  EXPECT_LE(GetIdleSeconds(store, 0), 122 * 86'400);
}

TEST_P(IdleTime, IncludesDowntimeOfACleanRestart) {
  store.Fill(0, 1000);
  store.AdvanceTime(30s, 30);
  store.Get(1);
  store.Restart(10s);
  EXPECT_NEAR(GetIdleSeconds(store, 0), 40, 1);
  EXPECT_NEAR(GetIdleSeconds(store, 1), 10, 1);
  store.Restart(days(3));
  EXPECT_NEAR(GetIdleSeconds(store, 1), 3 * 86'400, 864);
}

TEST_P(IdleTime, IsPreservedAcrossClockBasedPolicies) {
  store.Fill(0, 2);
  store.AdvanceTime(30s, 30);
  store.SetPolicy("volatile-ttl");
  EXPECT_NEAR(GetIdleSeconds(store, 0), 30, 1);
  store.Get(1);
  store.AdvanceTime(5s, 5);
  store.SetPolicy(GetParam());
  store.Fill(2, 5000);
  EXPECT_NEAR(GetIdleSeconds(store, 0), 35, 1);
  EXPECT_NEAR(GetIdleSeconds(store, 1), 5, 1);
}

TEST_P(IdleTime, IsResetBySwitchToOrFromLfu) {
  store.Fill(0, 300);
  store.AdvanceTime(10min, 600);
  store.SetPolicy("allkeys-lfu");
  EXPECT_FALSE(store.Inspect(0).value().idle);
  for (std::uint64_t key = 0; key < 300; ++key) {
    ASSERT_EQ(GetFrequency(store, key), 5);
    store.Get(key);
    ASSERT_EQ(GetFrequency(store, key), 6);
  }
  store.AdvanceTime(10min, 600);
  store.SetPolicy(GetParam());
  store.AdvanceTime(7s, 7);
  for (std::uint64_t key = 0; key < 300; ++key) ASSERT_NEAR(GetIdleSeconds(store, key), 7, 1);
}

TEST(LeastRecentlyModified, IgnoresReadsAndRejectedWrites) {
  TestStore store("allkeys-lrm", kMiB);
  store.Fill(0, 2);
  store.AdvanceTime(30s, 30);
  store.Get(0);
  store.Set(0, {.only_if_absent = true});
  store.Set(1);
  EXPECT_NEAR(GetIdleSeconds(store, 0), 30, 1);
  EXPECT_NEAR(GetIdleSeconds(store, 1), 0, 1);
}

}  // namespace
}  // namespace larder::test
