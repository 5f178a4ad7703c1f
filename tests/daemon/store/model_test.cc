// Random operations on the store and on a plain map must agree, through growth, shrinking, expiry,
// compaction and takeovers.
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "daemon/store/integer.h"
#include "tests/daemon/store/test_store.h"
#include "tests/support/seed.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

constexpr int kOperationsPerPhase = 15'000;

class ModelTest : public testing::TestWithParam<const char*> {
 protected:
  struct ModelEntry {
    std::string value;
    Deadline deadline;
  };

  bool IsEvictionEnabled() const { return std::string_view(GetParam()) != "noeviction"; }
  bool IsEvictable(const ModelEntry& expected) const {
    return IsEvictionEnabled() &&
           (expected.deadline != kNoDeadline || !FindPolicy(GetParam())->volatile_only);
  }
  std::uint64_t GetRandomBelow(std::uint64_t bound) { return random() % bound; }

  std::string GenerateKey() {
    const std::uint64_t n = GetRandomBelow(key_count);
    if (n == 0) return "";
    return std::to_string(n % 10) + ":" + std::to_string(n) +
           std::string(n % 997 == 0 ? 5000 : 0, 'k');
  }

  std::string GenerateValue(const std::string& key) {
    const std::uint64_t kind = GetRandomBelow(1000);
    if (kind < 100)
      return std::to_string(static_cast<std::int64_t>(random()) >> GetRandomBelow(64));
    if (kind < 110) return "";
    const std::uint64_t limit = kind < 900 ? 200 : kind < 997 ? 9'000 : 200'000;
    return MakeValue(key, random(), kMinCheckedValueSize + GetRandomBelow(limit));
  }

  Deadline GenerateDeadline() {
    return GetRandomBelow(2) == 0 ? kNoDeadline : store.now_ms() + 1 + GetRandomBelow(20'000);
  }

  // Checks that the store matches the model for `key`. Returns the model's entry, or null.
  ModelEntry* VerifyKey(const std::string& key) {
    auto found = model.find(key);
    EntryHeader header;
    const std::optional<std::string> stored = store.Read(key, &header);
    if (found != model.end() && (HasPassed(found->second.deadline, store.now_ms()) ||
                                 (!stored && IsEvictable(found->second)))) {
      model.erase(found);
      found = model.end();
    }
    EXPECT_EQ(stored.has_value(), found != model.end()) << key.substr(0, 20);
    if (!stored || found == model.end()) return nullptr;
    EXPECT_TRUE(*stored == found->second.value) << key.substr(0, 20);
    EXPECT_EQ(header.deadline, found->second.deadline);
    return &found->second;
  }

  Status SetInChunks(const std::string& key, std::string_view value, const WriteOptions& options) {
    ChunkedWrite staged;
    Status status = Status::kInProgress;
    while (status == Status::kInProgress)
      status = store->ReserveMemory(staged, store->MakeKey(key), value.size(), options);
    if (status != Status::kOk) return status;
    for (std::size_t offset = 0; offset < value.size(); offset += 30'000) {
      store->AppendChunk(staged, value.substr(offset, 30'000));
    }
    return store->CommitWrite(staged, store->MakeKey(key), options);
  }

  void Set(const std::string& key, const ModelEntry* expected) {
    const std::string value = GenerateValue(key);
    const WriteOptions options{.only_if_absent = GetRandomBelow(10) == 0,
                               .only_if_present = GetRandomBelow(10) == 0,
                               .keep_ttl = GetRandomBelow(10) == 0,
                               .deadline = GenerateDeadline()};
    const bool is_chunked =
        value.size() > EntryAllocator::kMaxSplitValueBytes && GetRandomBelow(2) == 0;
    const Status status =
        is_chunked ? SetInChunks(key, value, options) : store.Set(key, value, options);
    if (expected != nullptr && options.only_if_absent) {
      EXPECT_EQ(status, Status::kExists);
    } else if (expected == nullptr && options.only_if_present) {
      EXPECT_EQ(status, Status::kNotFound);
    } else if (!IsAllowedRejection(status)) {
      ASSERT_EQ(status, Status::kOk);
      model[key] = {
          value, expected != nullptr && options.keep_ttl ? expected->deadline : options.deadline};
    }
  }

  bool IsAllowedRejection(Status status) {
    return status == Status::kFullNoTtlKeys && store.GetStat("used_memory") + 300'000 > maxmemory;
  }

  void Increment(const std::string& key, const ModelEntry* expected) {
    const auto delta = static_cast<std::int64_t>(random()) >> GetRandomBelow(64);
    const WriteOptions options{.keep_ttl = true, .deadline = GenerateDeadline()};
    const Reply reply = store->Increment(store->MakeKey(key), delta, 7, options);
    const std::optional<std::int64_t> before =
        expected != nullptr ? ParseInteger(expected->value) : 7;
    const __int128_t sum = __int128_t{before.value_or(0)} + delta;
    if (!before) {
      EXPECT_EQ(reply.status, Status::kNotAnInteger);
    } else if (sum != static_cast<std::int64_t>(sum)) {
      EXPECT_EQ(reply.status, Status::kOverflow);
    } else if (!IsAllowedRejection(reply.status)) {
      ASSERT_EQ(reply.status, Status::kOk);
      EXPECT_EQ(reply.number, static_cast<std::int64_t>(sum));
      model[key] = {std::to_string(reply.number),
                    expected != nullptr ? expected->deadline : options.deadline};
    }
  }

  void DeletePrefix(const std::string& prefix) {
    for (ScanCursor cursor; !cursor.done();) {
      store->DeleteBatch({prefix}, cursor);
      store->Maintain();
    }
    for (auto iterator = model.lower_bound(prefix);
         iterator != model.end() && iterator->first.starts_with(prefix);) {
      EXPECT_FALSE(store.Read(iterator->first));
      iterator = model.erase(iterator);
    }
  }

  void RunRandomOperation() {
    const std::string key = GenerateKey();
    ModelEntry* expected = VerifyKey(key);
    const std::uint64_t kind = GetRandomBelow(100);
    if (kind < 65) {
      Set(key, expected);
    } else if (kind < 75) {
      Increment(key, expected);
    } else if (kind < 87) {
      EXPECT_EQ(store->Delete(store->MakeKey(key)), expected != nullptr);
      model.erase(key);
    } else if (kind < 97) {
      const Deadline deadline = GenerateDeadline();
      EXPECT_EQ(store->SetDeadline(store->MakeKey(key), deadline),
                expected != nullptr ? Status::kOk : Status::kNotFound);
      if (expected != nullptr) expected->deadline = deadline;
    } else if (kind < 99) {
      store.AdvanceTime(static_cast<std::int64_t>(GetRandomBelow(50)));
    } else {
      store->Maintain();
    }
    VerifyKey(key);
    if (GetRandomBelow(4000) == 0) store.Reopen();
  }

  void VerifyKeysAndStats() {
    store.RunMaintenance();
    std::vector<std::string> keys;
    keys.reserve(model.size());
    for (const auto& [key, expected] : model) keys.push_back(key);
    for (const std::string& key : keys) VerifyKey(key);
    EXPECT_EQ(store.GetStat("keys"), model.size());
    EXPECT_LE(store.GetStat("used_memory"), maxmemory);
    EXPECT_EQ(store.GetStat("allocator_corrections"), 0);
    EXPECT_EQ(store.GetStat("used_memory"), store.GetStat("allocator_allocated") +
                                                store.GetStat("inherited_bytes") +
                                                store.GetStat("index_bytes"));
  }

  const std::uint64_t seed = GetTestSeed();
  const std::uint64_t maxmemory = IsEvictionEnabled() ? 3 * kMiB : 64 * kMiB;
  std::mt19937_64 random{seed};
  TestStore store{maxmemory, GetParam(), seed};
  std::map<std::string, ModelEntry> model;
  std::uint64_t key_count = 0;
};

TEST_P(ModelTest, MatchesReferenceMap) {
  for (const std::uint64_t count : {50, 5'000, 40'000, 300}) {
    key_count = count;
    for (int i = 0; i < kOperationsPerPhase && !HasFailure(); ++i) RunRandomOperation();
    VerifyKeysAndStats();
    for (int i = 0; i < 6; ++i) DeletePrefix(std::to_string(GetRandomBelow(10)) + ":");
    VerifyKeysAndStats();
  }
  DeletePrefix("");
  VerifyKeysAndStats();
  // A table shrinks only when its keys fit in half of it.
  EXPECT_LE(store.GetStat("used_memory"),
            Index::kMinIndexBytes + Index::kMinHomes * Index::kBytesPerBucket);
  store.RunMaintenance();
  EXPECT_LT(store.GetStat("segment_resident_bytes"), kMiB);
}

INSTANTIATE_TEST_SUITE_P(Policies, ModelTest,
                         testing::Values("noeviction", "allkeys-lru", "volatile-ttl",
                                         "volatile-lfu"));

}  // namespace
}  // namespace larder::test
