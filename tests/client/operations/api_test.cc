#include <gmock/gmock.h>

#include <set>

#include "proto/base/mapping.h"
#include "tests/support/local_cache.h"
#include "tests/support/results.h"
#include "tests/support/values.h"
#include "tests/support/wait_until.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

class ApiTest : public testing::Test {
 protected:
  std::optional<std::string> GetValue(std::string_view key) {
    std::string value = "stale";
    if (client.Get(key, value)) return value;
    EXPECT_EQ(value, "");
    return std::nullopt;
  }

  LocalCache cache{64 * kMiB};
  Client client = cache.Open();
};

TEST_F(ApiTest, KeysAndValuesAreBinaryAndMayBeEmpty) {
  const std::string binary("a\0\xff\r\n", 5);
  const std::string longest_key(kMaxKeyBytes, 'k');
  for (const std::string& key : {std::string(), binary, longest_key}) {
    for (const std::string& value : {binary, std::string(), MakeValue(key, 1, 3 * kMiB + 1)}) {
      ASSERT_TRUE(client.Set(key, value));
      EXPECT_TRUE(GetValue(key) == value);
    }
    EXPECT_EQ(client.Delete(key), true);
    EXPECT_EQ(client.Delete(key), false);
    EXPECT_EQ(GetValue(key), std::nullopt);
  }
}

TEST_F(ApiTest, ValuesAroundTheFrameSizeRoundTrip) {
  for (std::size_t size = 68 * kKiB - 80; size < 68 * kKiB + 16; ++size) {
    ASSERT_TRUE(client.Set("key", MakeValue("key", size, size)));
    ASSERT_EQ(CheckValue("key", *GetValue("key")), size);
  }
}

TEST_F(ApiTest, ConditionsHoldForSmallAndLargeValues) {
  for (const std::size_t size : {std::size_t{20}, kMiB}) {
    const std::string key = std::to_string(size);
    const auto set = [&](int version, OnlyIf only_if) {
      return GetErrorCode(client.Set(key, MakeValue(key, version, size), {.only_if = only_if}));
    };
    EXPECT_EQ(set(1, OnlyIf::kPresent), ErrorCode::kNotFound);
    EXPECT_EQ(set(2, OnlyIf::kAbsent), std::nullopt);
    EXPECT_EQ(set(3, OnlyIf::kAbsent), ErrorCode::kExists);
    EXPECT_EQ(CheckValue(key, *GetValue(key)), 2);
    EXPECT_EQ(set(4, OnlyIf::kPresent), std::nullopt);
    EXPECT_EQ(CheckValue(key, *GetValue(key)), 4);
  }
}

TEST_F(ApiTest, CompareAndSwapDetectsEveryWriteButNotATtlChange) {
  for (const std::size_t size : {std::size_t{20}, std::size_t{4200}, kMiB}) {
    const std::string first = MakeValue("key", 1, size);
    std::string value;
    ASSERT_TRUE(client.Set("key", first));
    const CasToken stale_token = *client.GetWithToken("key", value);
    ASSERT_TRUE(client.Set("key", first));
    EXPECT_EQ(GetErrorCode(client.CompareAndSwap("key", "x", stale_token)), ErrorCode::kConflict);

    const CasToken token = *client.GetWithToken("key", value);
    ASSERT_TRUE(client.Expire("key", 1h));
    cache.Restart();
    EXPECT_TRUE(client.CompareAndSwap("key", MakeValue("key", 2, size), token));
    EXPECT_EQ(CheckValue("key", *GetValue("key")), 2);
    ASSERT_TRUE(client.Delete("key"));
    EXPECT_EQ(GetErrorCode(client.CompareAndSwap("key", "x", token)), ErrorCode::kNotFound);
    EXPECT_EQ(client.GetWithToken("key", value), std::nullopt);
  }
}

TEST_F(ApiTest, IncrementCreatesKeysKeepsTtlsAndRejectsOverflowAndNonIntegers) {
  EXPECT_EQ(GetErrorCode(client.Increment("n", 1, {.only_if_present = true})),
            ErrorCode::kNotFound);
  EXPECT_EQ(client.Increment("n", 2, {.initial = 40, .ttl = 1h}), 42);
  EXPECT_EQ(client.Increment("n", -50, {.initial = 0, .ttl = 9h}), -8);
  EXPECT_LE(*client.Ttl("n"), 1h);
  EXPECT_EQ(GetErrorCode(client.Increment("n", INT64_MIN)), ErrorCode::kOverflow);
  EXPECT_EQ(GetValue("n"), "-8");
  ASSERT_TRUE(client.Set("n", "08"));
  EXPECT_EQ(GetErrorCode(client.Increment("n")), ErrorCode::kNotAnInteger);
}

TEST_F(ApiTest, TtlsAreSetKeptDroppedAndReported) {
  EXPECT_EQ(client.Ttl("key"), std::nullopt);
  EXPECT_EQ(GetErrorCode(client.Expire("key", 1s)), ErrorCode::kNotFound);
  EXPECT_EQ(GetErrorCode(client.Persist("key")), ErrorCode::kNotFound);
  ASSERT_TRUE(client.Set("key", "a", {.ttl = 1h}));
  ASSERT_TRUE(client.Set("key", "b", {.keep_ttl = true}));
  EXPECT_THAT(*client.Ttl("key"), testing::AllOf(testing::Gt(59min), testing::Le(1h)));
  ASSERT_TRUE(client.Set("key", "c"));
  EXPECT_EQ(client.Ttl("key"), Client::kNoExpiry);
  ASSERT_TRUE(client.Expire("key", std::chrono::milliseconds::max()));
  EXPECT_GT(*client.Ttl("key"), std::chrono::years(500));
  ASSERT_TRUE(client.Persist("key"));
  EXPECT_EQ(client.Ttl("key"), Client::kNoExpiry);
}

TEST_F(ApiTest, AnEntryMissesAtItsDeadlineAndIsReclaimedInTheBackground) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point before = Clock::now();
  ASSERT_TRUE(client.Set("key", "value", {.ttl = 30ms}));
  const Clock::time_point after = Clock::now();
  Clock::time_point last_hit_start_time = before;
  for (Clock::time_point start_time = Clock::now(); client.Exists("key");
       start_time = Clock::now()) {
    last_hit_start_time = start_time;
  }
  EXPECT_GE(Clock::now() - before, 29ms);
  EXPECT_LE(last_hit_start_time - after, 30ms);
  EXPECT_TRUE(WaitUntil([&] { return cache.GetStat("expired_keys") == 1; }));
  EXPECT_EQ(cache.GetStat("keys"), 0);
}

TEST_F(ApiTest, ABatchRunsInOrderAndEachWriteHasItsOwnResult) {
  const std::string large = MakeValue("large", 1, kMiB);
  std::vector<Write> writes(200, Write::Increment("n", 1));
  writes[70] = Write::Set("bad", "x", {.ttl = -1s});
  writes[71] = Write::Set("large", large);
  writes[72] = Write::Increment("large", 1);
  writes[73] = Write::Delete("n");
  const auto results = client.Apply(writes);
  EXPECT_EQ(results[69], 70);
  EXPECT_EQ(GetErrorCode(results[70]), ErrorCode::kInvalidArgument);
  EXPECT_TRUE(results[71]);
  EXPECT_EQ(GetErrorCode(results[72]), ErrorCode::kNotAnInteger);
  EXPECT_EQ(results[73], 1);
  EXPECT_EQ(results[199], 126);
  EXPECT_TRUE(client.Apply({}).empty());
}

TEST_F(ApiTest, GetManyReturnsAResultPerKeyAndCountsHitsAndMisses) {
  std::vector<std::string> keys;
  for (int i = 0; i < 100; ++i) {
    keys.push_back(std::to_string(i));
    if (i % 4 != 0) {
      ASSERT_TRUE(client.Set(keys.back(), MakeValue(keys.back(), i, 16 + i * 50)));
    }
  }
  std::vector<Fetched> results(500, {true, "stale"});
  EXPECT_EQ(client.GetMany(std::vector<std::string_view>(keys.begin(), keys.end()), results), 75);
  ASSERT_EQ(results.size(), 100);
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(results[i].hit, i % 4 != 0);
    EXPECT_EQ(results[i].value, i % 4 != 0 ? MakeValue(keys[i], i, 16 + i * 50) : "");
  }
  EXPECT_EQ(cache.GetStat("keyspace_hits"), 75);
  client = cache.Open();
  EXPECT_TRUE(WaitUntil([&] { return cache.GetStat("connected_clients") == 1; }));
  EXPECT_EQ(cache.GetStat("keyspace_misses"), 25);
}

TEST_F(ApiTest, ScanVisitsEachExistingKeyOnceWhileTheIndexGrows) {
  std::multiset<std::string> expected;
  for (int i = 0; i < 2000; ++i)
    ASSERT_TRUE(client.Set(*expected.insert("a:" + std::to_string(i)), ""));
  const std::uint64_t index_bytes = cache.GetStat("index_bytes");
  std::multiset<std::string> visited_keys;
  client.Scan("a:", [&](std::string_view key) {
    visited_keys.emplace(key);
    for (int i = 0; i < 8; ++i) EXPECT_TRUE(client.Set(std::to_string(i) + std::string(key), ""));
    return true;
  });
  EXPECT_GT(cache.GetStat("index_bytes"), 4 * index_bytes);
  EXPECT_EQ(visited_keys, expected);

  int visit_count = 0;
  client.Scan("", [&](std::string_view) { return ++visit_count < 3; });
  EXPECT_EQ(visit_count, 3);
}

TEST_F(ApiTest, KeysCanBeDeletedAndReloadedInTheOrderOfAScan) {
  std::vector<Write> writes(1000, Write::Delete(""));
  std::vector<std::string> keys(40'000);
  const auto apply_to_all_keys = [&](const auto& make_write) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      writes[i % writes.size()] = make_write(keys[i]);
      if ((i + 1) % writes.size() != 0) continue;
      for (const auto& result : client.Apply(writes)) ASSERT_TRUE(result);
      ASSERT_TRUE(cache->CheckLiveness(kTestTimeout));
    }
  };
  const auto set = [](const std::string& key) { return Write::Set(key, ""); };
  for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = std::to_string(i);
  apply_to_all_keys(set);
  keys.clear();
  client.Scan("", [&](std::string_view key) { return !keys.emplace_back(key).empty(); });
  // Expire fails on a key that a shrinking index has lost.
  apply_to_all_keys([](const std::string& key) { return Write::Expire(key, 1ms); });
  ASSERT_TRUE(WaitUntil([&] { return cache.GetStat("index_bytes") < 64 * kKiB; }));
  apply_to_all_keys(set);
  EXPECT_EQ(cache.GetStat("keys"), 40'000);
}

TEST_F(ApiTest, IdleTimeAndFrequencyCanBeSet) {
  ASSERT_TRUE(client.Set("key", "value"));
  ASSERT_TRUE(client.Apply(std::array{Write::SetIdleTime("key", 5h)})[0]);
  EXPECT_THAT(*cache->engine().InspectKey("key")->idle,
              testing::AllOf(testing::Ge(5h), testing::Lt(5h + 1min)));
  cache.settings.eviction = {.policy = *FindPolicy("allkeys-lfu"), .lfu_decay_minutes = 0};
  cache.Configure();
  ASSERT_TRUE(client.Apply(std::array{Write::SetFrequency("key", 200)})[0]);
  EXPECT_EQ(cache->engine().InspectKey("key")->frequency, 200);
}

TEST_F(ApiTest, RejectedWritesReportTheCauseAndChangeNothing) {
  ASSERT_TRUE(client.Set("key", "old"));
  const auto expect_rejected = [&](const Result<void>& result, ErrorCode code) {
    EXPECT_EQ(GetErrorCode(result), code);
    EXPECT_EQ(GetValue("key"), "old");
    return result ? "" : result.error().message;
  };
  EXPECT_THAT(
      expect_rejected(client.Set(std::string(kMaxKeyBytes + 1, 'k'), ""), ErrorCode::kTooLarge),
      HasSubstr("65535"));
  const Mapping zero_pages(kMaxValueBytes + 1, Mapping::Access::kRead);
  EXPECT_THAT(expect_rejected(client.Set("key", {zero_pages.data(), kMaxValueBytes + 1}),
                              ErrorCode::kTooLarge),
              HasSubstr("512 MiB"));
  EXPECT_THAT(
      expect_rejected(client.Set("key", {zero_pages.data(), 64 * kMiB}), ErrorCode::kTooLarge),
      HasSubstr("raise maxmemory"));
  expect_rejected(client.Set("key", "new", {.ttl = 0s}), ErrorCode::kInvalidArgument);
  expect_rejected(client.Set("key", "new", {.ttl = 1s, .keep_ttl = true}),
                  ErrorCode::kInvalidArgument);
  expect_rejected(client.Expire("key", -1s), ErrorCode::kInvalidArgument);
  EXPECT_THAT(
      expect_rejected(cache.Open({.timeout = kTestTimeout, .read_only = true}).Set("key", "new"),
                      ErrorCode::kPermissionDenied),
      HasSubstr("read-only"));

  ASSERT_TRUE(client.Set("filler", {zero_pages.data(), 56 * kMiB}));
  EXPECT_THAT(
      expect_rejected(client.Set("key", {zero_pages.data(), 8 * kMiB}), ErrorCode::kOutOfMemory),
      testing::AllOf(HasSubstr("noeviction"), HasSubstr("67108864")));
}

TEST(OpenTest, MissingDaemonErrorNamesTheDirectoryAndTheRemedy) {
  const TempDir empty_directory;
  const Result<Client> client = Client::Open(empty_directory.path(), {.timeout = 20ms});
  ASSERT_EQ(GetErrorCode(client), ErrorCode::kUnavailable);
  EXPECT_THAT(client.error().message, testing::AllOf(HasSubstr(empty_directory.path().string()),
                                                     HasSubstr("start larderd")));
}

}  // namespace
}  // namespace larder::test
