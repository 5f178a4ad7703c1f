// The CPU affinity of the ring thread.
#include "daemon/frontends/ring/cpu_affinity_policy.h"

#include <gtest/gtest.h>

#include <vector>

#include "proto/base/clock.h"

namespace larder::test {
namespace {

std::vector<int> GetAllowedCpus() {
  cpu_set_t set;
  ::sched_getaffinity(0, sizeof set, &set);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

void SetAllowedCpus(const std::vector<int>& cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  ASSERT_EQ(::sched_setaffinity(0, sizeof set, &set), 0);
}

class CpuAffinityPolicyTest : public testing::Test {
 protected:
  static constexpr std::uint64_t kWritesToPin = CpuAffinityPolicy::kMinRequiredWakeups + 1;

  void SetUp() override {
    if (all_cpus.size() < 2) GTEST_SKIP() << "needs two CPUs";
  }
  void TearDown() override { SetAllowedCpus(all_cpus); }

  void RecordWrites(int cpu, std::uint64_t write_count, std::int64_t pause_ns = kNsPerMs) {
    for (; write_count > 0; --write_count) {
      affinity_policy.RecordFrame();
      affinity_policy.RecordWakeup(cpu, pause_ns);
    }
  }

  const std::vector<int> all_cpus = GetAllowedCpus();
  CpuAffinityPolicy affinity_policy;
};

TEST_F(CpuAffinityPolicyTest, PinsToSingleSparseWriterAndBacksOffAfterItMigrates) {
  RecordWrites(all_cpus[0], kWritesToPin);
  EXPECT_EQ(GetAllowedCpus(), std::vector{all_cpus[0]});
  RecordWrites(all_cpus[1], kWritesToPin);
  EXPECT_EQ(GetAllowedCpus(), all_cpus);
  RecordWrites(all_cpus[1], kWritesToPin);
  EXPECT_EQ(GetAllowedCpus(), std::vector{all_cpus[1]});
}

TEST_F(CpuAffinityPolicyTest, UnpinsWhenWritesAreContinuous) {
  RecordWrites(all_cpus[0], kWritesToPin);
  ASSERT_TRUE(affinity_policy.is_pinned());
  RecordWrites(all_cpus[0], 10, kNsPerUs);
  EXPECT_EQ(GetAllowedCpus(), all_cpus);
}

TEST_F(CpuAffinityPolicyTest, NeverPinsForAlternatingOrBurstyWriters) {
  for (int i = 0; i < 200; ++i) {
    if (i >= 100) RecordWrites(all_cpus[0], 20, kNsPerUs);
    RecordWrites(all_cpus[i < 100 ? i % 2 : 0], 1);
    ASSERT_FALSE(affinity_policy.is_pinned()) << i;
  }
}

TEST_F(CpuAffinityPolicyTest, StaysWithinConfiguredAffinityForAnyReportedCpu) {
  RecordWrites(all_cpus[0], kWritesToPin);
  SetAllowedCpus({all_cpus[1]});
  for (const int reported_cpu : {-7, all_cpus[0], 30'000}) {
    RecordWrites(reported_cpu, 10 * kWritesToPin);
    EXPECT_EQ(GetAllowedCpus(), std::vector{all_cpus[1]});
  }
}

}  // namespace
}  // namespace larder::test
