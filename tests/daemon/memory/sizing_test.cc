// The segment's layout stays proportional to maxmemory across restarts and fragmentation.
#include "daemon/memory/sizing.h"

#include <gmock/gmock.h>
#include <sys/mman.h>

#include <map>
#include <random>
#include <set>

#include "daemon/engine/engine.h"
#include "tests/support/child_process.h"
#include "tests/support/local_cache.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;

SegmentLayout ReadLayout(LocalCache& cache) {
  return GetLayout(cache->engine().segment().view().header());
}

// Writes seeded values and checks that a client reads each of them.
class ExpectedEntries {
 public:
  void Write(Client& client, const std::string& key, std::size_t size,
             const SetOptions& options = {}) {
    const std::string& value = values_[key] = MakeValue(key, ++version_, size);
    const Result<void> result = client.Set(key, value, options);
    ASSERT_TRUE(result) << result.error().message;
  }
  std::size_t CountMismatches(const Client& client) const {
    std::string value;
    return std::ranges::count_if(values_, [&](const auto& entry) {
      return !client.Get(entry.first, value) || value != entry.second;
    });
  }

 private:
  std::map<std::string, std::string> values_;
  std::uint64_t version_ = 0;
};

TEST(SizingTest, LayoutStaysWithinTheBoundsThatHostLimitsAssume) {
  for (std::uint64_t maxmemory = kMinMaxmemory; maxmemory < 2048 * kGiB;
       maxmemory += maxmemory / 7) {
    const SegmentLayout layout = ComputeLayout(maxmemory);
    EXPECT_LE(layout.file_bytes(), maxmemory * kFileTenths / 10 + kFixedLayoutBytes);
    EXPECT_LE(layout.file_bytes() + layout.access_bytes(),
              maxmemory * kAddressSpaceTenths / 10 + kFixedLayoutBytes);
    EXPECT_EQ(SegmentLayout::Decode(layout.Encode()), layout);
    EXPECT_TRUE(layout.IsValid(layout.file_bytes()));
  }
}

TEST(SizingTest, ManySmallIncreasesKeepTheLayoutProportional) {
  SegmentLayout layout = ComputeLayout(kMiB);
  int move_count = 0;
  for (std::uint64_t maxmemory = kMiB; maxmemory <= 4 * kGiB; maxmemory += kMiB) {
    const SegmentLayout grown = ComputeGrownLayout(layout, maxmemory);
    if (grown == layout) continue;
    ++move_count;
    ASSERT_GE(grown.index_offset, layout.index().end());
    ASSERT_LE(grown.mapped_bytes(), 2 * ComputeLayout(maxmemory).mapped_bytes());
    layout = grown;
  }
  EXPECT_LT(move_count, 20);
}

TEST(SizingTest, OnlyPagesOf4KiBAreCollapsed) {
  EXPECT_TRUE(CanCollapseBlocks(4 * kKiB));
  EXPECT_FALSE(CanCollapseBlocks(16 * kKiB));
  EXPECT_FALSE(CanCollapseBlocks(64 * kKiB));
}

TEST(SizingTest, RepeatedRestartsKeepEveryEntryAndTheLayout) {
  LocalCache cache(32 * kMiB);
  Client client = cache.Open();
  const SegmentLayout initial = ReadLayout(cache);
  std::mt19937_64 random(1);
  ExpectedEntries expected;
  for (int i = 0; i < 5000; ++i) expected.Write(client, std::to_string(i), 100 + random() % 5000);
  for (int round = 0; round < 30; ++round) {
    // No restart moves a body over 1 MiB, so these divide the heap.
    expected.Write(client, "large" + std::to_string(round % 5), kMiB + random() % kMiB);
    for (int i = 0; i < 200; ++i) {
      expected.Write(client, std::to_string(random() % 5000), 100 + random() % 5000);
    }
    cache.Restart();
    // Every other restart interrupts the drain.
    if (round % 2 == 0) {
      ASSERT_TRUE(WaitUntil([&] { return cache.GetStat("inherited_bytes") <= 10 * kMiB; }));
    }
    ASSERT_EQ(ReadLayout(cache), initial) << round;
  }
  EXPECT_EQ(expected.CountMismatches(client), 0);
}

TEST(SizingTest, FragmentedHeapGrowsInsteadOfRejectingAWrite) {
  LocalCache cache(128 * kMiB);
  Client client = cache.Open();
  const SegmentLayout initial = ReadLayout(cache);
  ExpectedEntries expected;
  // Each round frees gaps that are too small for the values of the next.
  for (std::size_t size = kMiB; ReadLayout(cache) == initial; size *= 2) {
    ASSERT_LE(size, 64 * kMiB) << "the heap was never exhausted";
    int count = 0;
    while (cache.GetStat("used_memory") + size < 126 * kMiB) {
      ASSERT_TRUE(client.Set(std::to_string(size + count++), std::string(size, 'v')));
    }
    for (int i = 0; i < count; i += 2) ASSERT_TRUE(client.Delete(std::to_string(size + i)));
    expected.Write(client, "survivor" + std::to_string(size), 100);
    for (std::size_t earlier = kMiB; earlier < size; earlier *= 2) {
      const std::size_t stride = 2 * size / earlier;
      for (std::size_t i = 0; i < 128; ++i) {
        if (i % stride == stride - 1) continue;
        ASSERT_TRUE(client.Delete(std::to_string(earlier + i)));
      }
    }
  }
  EXPECT_EQ(ReadLayout(cache).side_bytes, initial.side_bytes);
  EXPECT_EQ(expected.CountMismatches(client), 0);
}

TEST(SizingTest, IndexOnEitherSideKeepsEntriesAndExpiryAcrossGrowth) {
  LocalCache cache(4 * kMiB);
  Client client = cache.Open();
  ExpectedEntries expected;
  std::set<bool> sides;
  std::uint64_t count = 0;
  for (int round = 0; round < 7; ++round) {
    for (; count < 300U << round; ++count) expected.Write(client, std::to_string(count), 20);
    ASSERT_TRUE(client.Set("expiring", "value", {.ttl = 100ms}));
    const SegmentLayout before = ReadLayout(cache);
    sides.insert(cache->engine().LockStore()->index().segment().geometry().table().first_bucket ==
                 0);
    cache.settings.maxmemory *= 2;
    cache.settings.maxmemory += 4 * kMiB;
    cache.Configure();
    EXPECT_NE(ReadLayout(cache), before);
    EXPECT_EQ(expected.CountMismatches(client), 0);
    EXPECT_TRUE(WaitUntil([&] { return cache.GetStat("keys") == count; }));
  }
  EXPECT_EQ(sides.size(), 2);
}

TEST(SizingTest, RestartWithALowerMaxmemoryShrinksTheLayoutUnlessAViewIsAboveIt) {
  LocalCache cache(256 * kMiB);
  Client client = cache.Open();
  ExpectedEntries expected;
  ASSERT_TRUE(client.Set("filler", std::string(48 * kMiB, 'v')));
  expected.Write(client, "large", 2 * kMiB);
  for (int i = 0; i < 1000; ++i) expected.Write(client, std::to_string(i), 1000);
  ASSERT_TRUE(client.Delete("filler"));
  std::string value;
  ASSERT_TRUE(client.Get("large", value));
  cache.settings.maxmemory = 8 * kMiB;
  {
    const View view = client.GetView("large").value();
    cache.Restart();
    EXPECT_EQ(ReadLayout(cache), ComputeLayout(256 * kMiB));
    EXPECT_TRUE(std::string_view(view.data(), view.size()) == value);
  }
  cache.Restart();
  EXPECT_EQ(ReadLayout(cache), ComputeLayout(8 * kMiB));
  EXPECT_EQ(expected.CountMismatches(client), 0);
  EXPECT_LT(cache.GetStat("segment_resident_bytes"), 12 * kMiB);
}

// As with a kernel of 39 address bits, mmap fails although no resource limit is set.
TEST(SizingTest, SmallAddressSpaceSufficesForDaemonAndClient) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "sanitizers reserve address space of their own";
#endif
  ChildProcess child = ChildProcess::Fork([] {
    const auto reserve = [](std::size_t size) {
      return ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    };
    void* const remaining = reserve(2 * kGiB);
    for (std::size_t size = std::size_t{1} << 46; size >= kGiB; size /= 2) {
      while (reserve(size) != MAP_FAILED) {
      }
    }
    ::munmap(remaining, 2 * kGiB);
    LocalCache cache(64 * kMiB);
    Client client = cache.Open();
    std::string value;
    return client.Set("key", "value") && client.Get("key", value) ? 0 : 1;
  });
  EXPECT_EQ(child.Wait(), 0) << child.GetErrors();
}

}  // namespace
}  // namespace larder::test
