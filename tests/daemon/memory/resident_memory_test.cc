// The segment's resident size as value sizes and maxmemory change.
#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "tests/daemon/store/test_store.h"
#include "tests/support/seed.h"
#include "tests/support/wait_until.h"

namespace larder::test {
namespace {

constexpr std::uint64_t ComputeMaxResidentBytes(std::uint64_t maxmemory) {
  return maxmemory * 11 / 10 + 8 * kMiB;
}

const std::string kValueBuffer(10'000, 'v');
std::string_view GetValueOfSize(std::size_t size) {
  return std::string_view(kValueBuffer).substr(0, size);
}

// Look-aside traffic with a long tail, which scatters live entries over all slabs. No maintenance
// runs, so the writes alone must enforce the resident limit.
class LookAsideWorkload {
 public:
  static constexpr std::uint64_t kMaxmemory = 48 * kMiB;

  explicit LookAsideWorkload(std::uint64_t seed)
      : store(kMaxmemory, "allkeys-lru", seed), random_(seed) {}

  // Writes `turnovers` times the capacity in values of `size`, and returns the hit ratio.
  double Run(std::size_t size, double turnovers) {
    const double key_count = 6.0 * kMaxmemory / static_cast<double>(size + 45);
    double hits = 0;
    double reads = 0;
    for (double written = 0; written < turnovers * key_count / 6; ++reads) {
      const double fraction = std::uniform_real_distribution<>()(random_);
      const std::array<std::uint64_t, 2> key_bytes = {
          size, static_cast<std::uint64_t>(key_count * fraction * fraction)};
      const Key key =
          store->MakeKey({reinterpret_cast<const char*>(key_bytes.data()), sizeof key_bytes});
      if (store->Get(key)) {
        ++hits;
        continue;
      }
      rejected_count += store->Set(key, GetValueOfSize(size), {}) == Status::kOk ? 0 : 1;
      ++written;
      bytes_since_measurement_ += size;
      if (bytes_since_measurement_ > 64 * kKiB) {
        bytes_since_measurement_ = 0;
        peak_resident_bytes =
            std::max(peak_resident_bytes, store->segment().MeasureResidentBytes());
        min_used_memory = std::min(min_used_memory, store.GetStat("used_memory"));
      }
    }
    return hits / reads;
  }

  TestStore store;
  std::uint64_t peak_resident_bytes = 0;
  std::uint64_t min_used_memory = 0;
  std::uint64_t rejected_count = 0;

 private:
  std::mt19937_64 random_;
  std::uint64_t bytes_since_measurement_ = 0;
};

TEST(ResidentMemoryTest, ShiftingValueSizesKeepResidentLimitAndHitRatio) {
  LookAsideWorkload workload(GetTestSeed());
  workload.Run(100, 2);
  const double initial_hit_ratio = workload.Run(100, 1);
  workload.min_used_memory = LookAsideWorkload::kMaxmemory;
  for (const std::size_t size : {300, 1000, 3000, 10'000, 100, 10'000, 3000, 1000, 300, 100}) {
    workload.Run(size, 2);
  }
  EXPECT_NEAR(workload.Run(100, 1), initial_hit_ratio, 0.02);
  EXPECT_LE(workload.peak_resident_bytes, ComputeMaxResidentBytes(LookAsideWorkload::kMaxmemory));
  EXPECT_GT(workload.min_used_memory, LookAsideWorkload::kMaxmemory * 0.9);
  EXPECT_EQ(workload.rejected_count, 0);
  EXPECT_GT(workload.store.GetStat("relocated_keys"), 0);
}

TEST(ResidentMemoryTest, FragmentationNeverRejectsAWriteThatFits) {
  constexpr std::uint64_t kMaxmemory = 64 * kMiB;
  for (const bool inherited : {false, true}) {
    TestStore store(kMaxmemory, "noeviction", GetTestSeed());
    int small_count = 0;
    while (store.Set(std::to_string(small_count), GetValueOfSize(100)) == Status::kOk)
      ++small_count;
    if (inherited) store.Reopen();
    for (int i = 0; i < small_count; ++i) {
      if (i % 5 != 0) store->Delete(store->MakeKey(std::to_string(i)));
    }
    for (int i = 0; store.Set("large" + std::to_string(i), GetValueOfSize(10'000)) == Status::kOk;
         ++i) {
      ASSERT_LE(store->segment().MeasureResidentBytes(), ComputeMaxResidentBytes(kMaxmemory));
    }
    EXPECT_GT(store.GetStat("used_memory"), kMaxmemory - 32 * kKiB);
    for (int i = 0; i < small_count; i += 5) ASSERT_TRUE(store.Read(std::to_string(i)));
  }
}

TEST(ResidentMemoryTest, GrowingTheIndexOfAFullCacheEvictsIncrementally) {
  constexpr std::uint64_t kMaxmemory = 32 * kMiB;
  TestStore store(kMaxmemory, "allkeys-lru", GetTestSeed());
  std::uint64_t written = 0;
  while (store.GetStat("evicted_keys") == 0) {
    for (int i = 0; i < 1000; ++i) store.Set(std::to_string(written++), GetValueOfSize(200));
  }
  const std::uint64_t index_bytes = store.GetStat("index_bytes");
  std::uint64_t evicted = store.GetStat("evicted_keys");
  // Evicting one old entry frees memory for four new ones and their index slots.
  while (store.GetStat("index_bytes") < 2 * index_bytes) {
    for (int i = 0; i < 1000; ++i) store.Set(std::to_string(written++), GetValueOfSize(20));
    store->Maintain();
    const std::uint64_t before = std::exchange(evicted, store.GetStat("evicted_keys"));
    ASSERT_LT(evicted - before, 1500);
    ASSERT_THAT(store.GetStat("used_memory"),
                testing::AllOf(testing::Le(kMaxmemory), testing::Gt(kMaxmemory * 99 / 100)));
  }
}

TEST(ResidentMemoryTest, PagesFaultedInByReadersAreReleased) {
  TestStore store(8 * kMiB, "noeviction", GetTestSeed());
  ASSERT_EQ(store.Set("key", "value"), Status::kOk);
  const SegmentView& view = store->segment().view();
  const std::uint64_t before = store->segment().MeasureResidentBytes();
  for (std::uint64_t offset = kMiB; offset < 9 * kMiB; offset += 4096) {
    static_cast<void>(static_cast<volatile char*>(view.base)[view.layout.heap_offset() + offset]);
  }
  ASSERT_GE(store->segment().MeasureResidentBytes(), before + 8 * kMiB);
  store->ReconcileMemory();
  store.RunMaintenance();
  EXPECT_EQ(store->segment().MeasureResidentBytes(), before);
  EXPECT_EQ(store.Read("key"), "value");
}

TEST(ResidentMemoryTest, PreallocatedHugePagesAreCountedAndReleasedIfUnused) {
  TestStore store(256 * kMiB, "noeviction", GetTestSeed());
  for (int i = 0; i < 4000; ++i) {
    ASSERT_EQ(store.Set(std::to_string(i), GetValueOfSize(10'000)), Status::kOk);
    ASSERT_LE(store->segment().MeasureResidentBytes(), store->pages().resident_bytes());
  }
  store->ReconcileMemory();
  store->ReconcileMemory();
  EXPECT_EQ(store->segment().MeasureResidentBytes(), store->pages().resident_bytes());
  // The difference is the unused part of the current huge page.
  EXPECT_LT(store->pages().resident_bytes() - store->pages().used_bytes(), kHugePage + 256 * kKiB);
  for (int i = 0; i < 4000; ++i) ASSERT_EQ(store.Read(std::to_string(i)), GetValueOfSize(10'000));
}

TEST(ResidentMemoryTest, DrainingAnInheritedHeapPreallocatesNoHugePages) {
  TestStore store(256 * kMiB, "noeviction", GetTestSeed());
  for (int i = 0; i < 4000; ++i) {
    ASSERT_EQ(store.Set(std::to_string(i), GetValueOfSize(10'000)), Status::kOk);
  }
  store.Reopen();
  PageAllocator& pages = store->pages();
  while (store.GetStat("inherited_bytes") != 0) {
    store->Maintain();
    while (pages.Trim(kHugePage)) {
    }
    ASSERT_LE(pages.resident_bytes() - pages.used_bytes(), kHugePage);
  }
}

bool WriteMany(Client& client, const std::string& prefix, int first, int count) {
  std::vector<std::string> keys;
  std::vector<Write> writes;
  keys.reserve(count);
  writes.reserve(count);
  for (int i = first; i < first + count; ++i) {
    writes.push_back(
        Write::Set(keys.emplace_back(prefix + std::to_string(i)), GetValueOfSize(100)));
  }
  return std::ranges::all_of(client.Apply(writes), [](const auto& result) { return !!result; });
}

TEST(ResidentMemoryTest, LoweringMaxmemoryUnderLoadKeepsHotKeysAndReleasesPages) {
  constexpr std::uint64_t kHighMaxmemory = 160 * kMiB;
  constexpr std::uint64_t kLowMaxmemory = kHighMaxmemory / 10;
  constexpr int kHotKeys = 2000;
  LocalCache cache(kHighMaxmemory, "allkeys-lru");
  Client client = cache.Open();
  int written = 0;
  const auto write_more = [&](int count) {
    return WriteMany(client, "", (written += count) - count, count);
  };
  const auto read_hot_keys = [&] {
    int found = 0;
    std::string value;
    for (int i = 0; i < kHotKeys; ++i) found += client.Get(std::to_string(i), value) ? 1 : 0;
    return found;
  };
  while (cache.GetStat("used_memory") < kHighMaxmemory * 0.98) ASSERT_TRUE(write_more(10'000));
  ASSERT_EQ(read_hot_keys(), kHotKeys);
  const std::uint64_t index_bytes = cache.GetStat("index_bytes");

  cache.settings.maxmemory = kLowMaxmemory;
  cache.Configure();
  std::uint64_t over_limit_bytes = cache.GetStat("over_limit_bytes");
  EXPECT_GT(over_limit_bytes, 0) << "the change waited for the eviction";
  while (over_limit_bytes > 0) {
    read_hot_keys();
    ASSERT_TRUE(write_more(20));
    const std::uint64_t before = std::exchange(over_limit_bytes, cache.GetStat("over_limit_bytes"));
    ASSERT_LE(over_limit_bytes, before);
  }
  EXPECT_TRUE(WaitUntil([&] {
    return cache.GetStat("segment_resident_bytes") <= ComputeMaxResidentBytes(kLowMaxmemory);
  }));
  EXPECT_TRUE(WaitUntil([&] { return cache.GetStat("index_bytes") < index_bytes / 8; }));
  EXPECT_GT(cache.GetStat("used_memory"), kLowMaxmemory * 0.9);
  EXPECT_GT(read_hot_keys(), kHotKeys * 0.99);

  cache.settings.maxmemory = kHighMaxmemory;
  cache.Configure();
  const std::uint64_t evicted = cache.GetStat("evicted_keys");
  ASSERT_TRUE(write_more(300'000));
  EXPECT_EQ(cache.GetStat("evicted_keys"), evicted);
}

}  // namespace
}  // namespace larder::test
