// Multithreaded tests. The daemon's core runs in this process, so that sanitizers cover it.
#include <gtest/gtest.h>

#include <atomic>
#include <deque>
#include <random>
#include <thread>

#include "tests/support/local_cache.h"
#include "tests/support/seed.h"
#include "tests/support/values.h"
#include "tests/support/wait_until.h"

namespace larder::test {
namespace {

void RunInThreads(int thread_count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (int i = 0; i < thread_count; ++i) threads.emplace_back(body, i);
}

TEST(FeatureThreadsTest, ThreadsOfOneClientComputeEachKeyOnce) {
  LocalCache cache(8 * kMiB);
  Client client = cache.Open({.timeout = kTestTimeout});
  std::atomic<int> load_count = 0;
  RunInThreads(4, [&](int /*thread*/) {
    for (int i = 0; i < 300; ++i) {
      const std::string key = std::to_string(i);
      const Result<Computed> result = client.GetOrCompute(key, [&] {
        ++load_count;
        std::this_thread::yield();
        return std::to_string(i);
      });
      ASSERT_TRUE(result && result->value == key);
    }
  });
  EXPECT_EQ(load_count, 300);
}

// The cache-aside pattern: change the source, then invalidate.
TEST(FeatureThreadsTest, NoCallerGetsAValueOlderThanTheLastInvalidation) {
  LocalCache cache(8 * kMiB);
  std::atomic<int> source_version = 0;
  std::atomic<int> invalidated_version = 0;
  RunInThreads(4, [&](int thread) {
    Client client = cache.Open({.timeout = kTestTimeout});
    while (thread == 0 && source_version < 1000) {
      const int version = ++source_version;
      EXPECT_TRUE(version % 2 == 0 ? client.Delete("key").has_value()
                                   : client.DeletePrefix("k").has_value());
      invalidated_version = version;
    }
    const auto load = [&] {
      const int version = source_version;
      std::this_thread::yield();
      return std::to_string(version);
    };
    for (int min_version = 0; min_version < 1000;) {
      min_version = invalidated_version;
      const Result<Computed> result = client.GetOrCompute(
          "key", load, {.ttl = std::chrono::milliseconds(1), .grace = std::chrono::hours(1)});
      ASSERT_TRUE(result);
      ASSERT_GE(std::stoi(result->value), min_version);
    }
  });
}

TEST(FeatureThreadsTest, ViewsStayIntactWhileThreadsOverwriteAndEvict) {
  LocalCache cache(3 * kMiB, "allkeys-random");
  Client client = cache.Open({.timeout = kTestTimeout});
  const std::uint64_t seed = GetTestSeed();
  RunInThreads(3, [&](int thread) {
    std::mt19937_64 random(seed + thread);
    std::deque<std::pair<std::string, View>> held_views;
    for (int i = 0; i < 300; ++i) {
      const std::string key = std::to_string(random() % 30);
      if (const std::optional<View> view = client.GetView(key)) held_views.emplace_back(key, *view);
      ASSERT_TRUE(client.Post(Write::Set(key, MakeValue(key, i, 50'000 + random() % 80'000))));
      if (held_views.size() <= 3) continue;
      ASSERT_TRUE(CheckValue(held_views.front().first, held_views.front().second.bytes()));
      held_views.pop_front();
    }
  });
  EXPECT_TRUE(client.Flush());
  EXPECT_GT(cache.GetStat("evicted_keys"), 0);
  EXPECT_EQ(cache.GetStat("pinned_bytes"), 0);
  EXPECT_TRUE(WaitUntil([&] { return cache.GetStat("retained_bytes") == 0; }));
  EXPECT_EQ(cache.GetStat("allocator_corrections"), 0);
}

}  // namespace
}  // namespace larder::test
