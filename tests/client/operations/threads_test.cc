// Runs the daemon core's threads and one shared Client, for ThreadSanitizer.
#include <gtest/gtest.h>

#include <atomic>
#include <random>
#include <thread>

#include "tests/support/local_cache.h"
#include "tests/support/seed.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;

constexpr int kThreads = 4;
constexpr int kRounds = 1500;

TEST(ThreadsTest, OneClientServesManyThreadsDuringAdminOperations) {
  const std::uint64_t seed = GetTestSeed();
  LocalCache cache(4 * kMiB, "volatile-lru");
  Client client = cache.Open();
  std::atomic<int> running_count = kThreads;
  const auto run_worker = [&](int thread) {
    std::mt19937_64 random(seed + thread);
    std::string value;
    for (int i = 0; i < kRounds; ++i) {
      const std::string key = "v:" + std::to_string(random() % 4000);
      const std::size_t size = i % 100 == 0 ? 200'000 : 16 + random() % 3000;
      EXPECT_TRUE(client.Set(key, MakeValue(key, i, size), {.ttl = 1ms * (1 + random() % 2000)}));
      EXPECT_TRUE(!client.Get(key, value) || CheckValue(key, value));
      EXPECT_TRUE(client.Increment("count"));
    }
    --running_count;
  };
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) threads.emplace_back(run_worker, thread);

  for (int i = 0; running_count > 0; ++i) {
    cache.settings.maxmemory = (i % 2 == 0 ? 2 : 4) * kMiB;
    cache.settings.eviction.policy = *FindPolicy(i % 3 == 0 ? "volatile-lfu" : "volatile-lru");
    cache.Configure();
    cache->engine().DeleteKeys({"v:1"});
    EXPECT_GE(cache->clients().ListClients().size(), 1);
    EXPECT_TRUE(cache->CheckLiveness(30s));
    EXPECT_EQ(cache.GetStat("allocator_corrections"), 0);
    cache.Open().Exists("count");
  }
  threads.clear();
  EXPECT_EQ(client.Increment("count", 0), kThreads * kRounds);
}

TEST(ThreadsTest, CleanRestartsLoseAndRepeatNoWrite) {
  LocalCache cache(4 * kMiB);
  Client client = cache.Open();
  ASSERT_TRUE(client.Set("steady", "value"));
  std::atomic<std::int64_t> acknowledged_count = 0;
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&](const std::stop_token& stop) {
      for (std::string value; !stop.stop_requested(); ++acknowledged_count) {
        EXPECT_TRUE(client.Get("steady", value));
        const Result<std::int64_t> sum = client.Increment("count");
        EXPECT_TRUE(sum) << sum.error().message;
      }
    });
  }
  for (int i = 0; i < 20; ++i) {
    for (const std::int64_t initial_count = acknowledged_count;
         acknowledged_count < initial_count + 20;)
      std::this_thread::yield();
    cache.Restart();
  }
  threads.clear();
  EXPECT_EQ(client.Increment("count", 0), acknowledged_count.load());
}

}  // namespace
}  // namespace larder::test
