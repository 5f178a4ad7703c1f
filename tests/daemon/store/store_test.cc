#include <gtest/gtest.h>

#include <random>

#include "daemon/store/integer.h"
#include "tests/daemon/store/test_store.h"
#include "tests/support/seed.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

const std::string kValue(100, 'v');

// Writes new keys until one is rejected. Returns the number written.
std::uint64_t FillUntilRejected(TestStore& store, const std::string& prefix,
                                const WriteOptions& options = {}) {
  std::uint64_t count = 0;
  while (store.Set(prefix + std::to_string(count), kValue, options) == Status::kOk) ++count;
  return count;
}

TEST(StoreTest, CountersAreCanonicalDecimalText) {
  EXPECT_EQ(ParseInteger("0"), 0);
  EXPECT_EQ(ParseInteger("-9223372036854775808"), INT64_MIN);
  for (const char* text :
       {"", "-", " 1", "1 ", "+1", "01", "-0", "1.0", "1e3", "9223372036854775808"}) {
    EXPECT_EQ(ParseInteger(text), std::nullopt) << text;
  }
}

TEST(StoreTest, EveryValueSizeRoundTripsWithBoundedOverhead) {
  TestStore store(8 * kMiB, "noeviction", GetTestSeed());
  for (std::size_t size = 16; size < 70'000; size += 1 + size / 64) {
    const std::string value = MakeValue("key", size, size);
    ASSERT_EQ(store.Set("key", value), Status::kOk);
    ASSERT_TRUE(store.Read("key") == value) << size;
    if (size >= 1000 && size <= EntryAllocator::kMaxSplitValueBytes) {
      EXPECT_LT(store->Inspect(store->MakeKey("key"))->memory_bytes, size + size / 7) << size;
    }
  }
}

TEST(StoreTest, FullCacheAcceptsOverwriteOfTheSameSize) {
  TestStore store(kMiB, "noeviction", GetTestSeed());
  FillUntilRejected(store, "k");
  EXPECT_GT(store.GetStat("used_memory"), kMiB - kMiB / 50);
  EXPECT_EQ(store.Set("k7", std::string(100, 'w')), Status::kOk);
  EXPECT_EQ(store.Set("k7", std::string(50'000, 'x')), Status::kFullNoEviction);
  EXPECT_EQ(store.Read("k7"), std::string(100, 'w'));
}

TEST(StoreTest, IndexWithoutMemoryToGrowIsNeverOverfilled) {
  for (std::uint64_t limit = 100 * kKiB; limit < 400 * kKiB; limit += 3 * kKiB) {
    TestStore store(limit, "noeviction", limit);
    // The index is sized for these entries, which are then replaced by much smaller ones.
    const std::uint64_t large_count = FillUntilRejected(store, "k");
    Status status = Status::kOk;
    for (std::uint64_t i = 0, small_count = 0; i < large_count; ++i) {
      store->Delete(store->MakeKey("k" + std::to_string(i)));
      do {
        status = store.Set(std::to_string(small_count++), "");
      } while (status == Status::kOk);
      ASSERT_EQ(status, Status::kFullNoEviction) << limit;
    }
  }
}

void FlushAndLimit(TestStore& store, std::uint64_t limit) {
  for (ScanCursor cursor; !cursor.done();) store->DeleteBatch({""}, cursor);
  store->Configure(limit, store->eviction());
}

// The timing of maintenance determines the progress of the last resize, and so the free memory.
TEST(StoreTest, SmallCacheReachesMaxmemoryBeforeRejectingWrites) {
  for (const bool runs_maintenance : {false, true}) {
    TestStore store(kMiB, "noeviction", GetTestSeed());
    for (const std::uint64_t limit : {130'000, 150'000, 170'000}) {
      FlushAndLimit(store, limit);
      int count = 0;
      do {
        if (runs_maintenance) store.RunMaintenance();
      } while (store.Set(std::to_string(count++), std::string(40, 'v')) == Status::kOk);
      EXPECT_GT(store.GetStat("used_memory"), limit - 4096) << runs_maintenance;
    }
  }
}

// The lease table looks the key up after its expired entry has been freed.
TEST(StoreTest, DeleteIfEndsTheLeaseOfAnExpiredKey) {
  TestStore store(8 * kMiB, "noeviction", 1);
  const std::string key(40'000, 'k');
  ASSERT_EQ(store.Set(key, "old", {.grace_ms = 1000, .deadline = store.now_ms() + 1}), Status::kOk);
  store.AdvanceTime(2);
  const LeaseRequestId claim{1, 1};
  ASSERT_EQ(store->AcquireLease(store->MakeKey(key), {claim, store.now_ms(), store.now_ms() + 1000})
                .number,
            kLeaseGranted);
  for (ScanCursor cursor; !cursor.done();)
    store->DeleteBatch({.should_delete = [](const Entry& /*entry*/) { return true; }}, cursor);
  EXPECT_EQ(store->size(), 0);
  EXPECT_EQ(store->leases().Find(key, claim), nullptr);
}

TEST(StoreTest, SetManyOfPresentKeysFailsIfOneExpiresDuringTheCriticalSection) {
  TestStore store(4 * kMiB, "noeviction", 1);
  ASSERT_EQ(store.Set("a", "old"), Status::kOk);
  ASSERT_EQ(store.Set("b", "old", {.deadline = store.now_ms() + 10}), Status::kOk);
  store->set_clock([later_ms = store.now_ms() + 10] { return later_ms; });
  const std::array<PlannedWrite, 2> writes{{{store->MakeKey("a"), 3}, {store->MakeKey("b"), 3}}};
  const std::array<std::string_view, 2> values{"new", "new"};
  EXPECT_EQ(store->SetMany(writes, values, {.only_if_present = true}), Status::kNotFound);
  EXPECT_EQ(store.Read("a"), "old");
  EXPECT_EQ(store.Read("b"), std::nullopt);
}

TEST(StoreTest, SetManyStaysWithinMaxmemoryAndLeavesNothingPreallocated) {
  for (const char* policy : {"noeviction", "allkeys-lru"}) {
    TestStore store(4 * kMiB, policy, 1);
    std::vector<std::string> keys;
    std::vector<PlannedWrite> writes;
    keys.reserve(500);
    writes.reserve(500);
    for (int i = 0; i < 500; ++i) keys.push_back("key" + std::to_string(i));
    for (const std::string& key : keys) writes.push_back({store->MakeKey(key), 5000});
    // The second round overwrites more bytes than are free.
    for (const char byte : {'a', 'b'}) {
      const std::string value(5000, byte);
      const std::vector<std::string_view> values(keys.size(), value);
      ASSERT_EQ(store->SetMany(writes, values, {}), Status::kOk) << policy;
      for (const std::string& key : keys) ASSERT_EQ(store.Read(key), value) << policy;
      EXPECT_LE(store.GetStat("used_memory"), 4 * kMiB);
    }
    for (const PlannedWrite& write : writes) store->Delete(write.key);
    EXPECT_LT(store.GetStat("used_memory"), 64 * kKiB);
  }
}

TEST(StoreTest, WritesThatPassCheckCapacityAreNeverRejected) {
  std::mt19937_64 random(GetTestSeed());
  TestStore store(kMiB, "noeviction", random());
  for (int round = 0; round < 80; ++round) {
    const std::size_t batch_size = std::array{2, 37, 400, 3000}[round % 4];
    FlushAndLimit(store, 150'000 + 101 * batch_size);
    // Interrupts the shrinking of the index at a random step.
    for (std::uint64_t batch_count = random() % 3; batch_count > 0; --batch_count)
      store->Maintain();
    std::vector<std::string> keys(batch_size);
    for (std::uint64_t written = 0;;) {
      // As during a load, which grows the index in larger steps.
      if (round >= 40) store->ExpectKeys(1'000'000);
      if (random() % 1000 < batch_size) store->Maintain();
      std::vector<PlannedWrite> writes;
      writes.reserve(batch_size);
      for (std::string& key : keys) {
        key = std::to_string(written++);
        writes.push_back({store->MakeKey(key)});
      }
      if (store->CheckCapacity(writes) != Status::kOk) break;
      for (const std::string& key : keys) ASSERT_EQ(store.Set(key, ""), Status::kOk) << round;
    }
  }
}

TEST(StoreTest, CheckCapacityDuringLoadAccountsForIndexGrowth) {
  TestStore store(4 * kMiB, "noeviction", GetTestSeed());
  store->ExpectKeys(1'000'000);
  for (int i = 0; i < 10'000 || !store->index().resizing(); ++i) store.Set(std::to_string(i), "");
  std::vector<std::string> keys(2000);
  std::vector<PlannedWrite> writes;
  writes.reserve(keys.size());
  for (std::string& key : keys) {
    key = "new" + std::to_string(writes.size());
    writes.push_back({store->MakeKey(key), 4000});
  }
  while (store->CheckCapacity(writes) != Status::kOk) {
    ASSERT_GT(writes[0].value_size, 100);
    for (PlannedWrite& write : writes) --write.value_size;
  }
  for (const auto& [key, size] : writes) {
    ASSERT_EQ(store->Set(key, std::string(size, 'v'), {}), Status::kOk);
  }
}

TEST(StoreTest, RejectedWriteEvictsNothing) {
  TestStore store(4 * kMiB, "volatile-lru", GetTestSeed());
  ASSERT_EQ(store.Set("big", std::string(3 * kMiB, 'b')), Status::kOk);
  for (int i = 0; i < 1000; ++i) {
    ASSERT_EQ(store.Set(std::to_string(i), kValue, {.deadline = kMaxDeadline}), Status::kOk);
  }
  EXPECT_EQ(store.Set("7", std::string(kMiB, 'x')), Status::kFullNoTtlKeys);
  EXPECT_EQ(store.Set("7", std::string(4 * kMiB, 'x')), Status::kExceedsMaxMemory);
  ChunkedWrite staged;
  EXPECT_EQ(store->ReserveMemory(staged, store->MakeKey("7"), kMiB, {}), Status::kFullNoTtlKeys);
  EXPECT_EQ(store.Read("7"), kValue);
  EXPECT_EQ(store.GetStat("keys"), 1001);
  EXPECT_EQ(store.GetStat("refused_writes"), 3);
}

TEST(StoreTest, OverwriteNeverEvictsItsOwnKey) {
  TestStore store(4 * kMiB, "allkeys-lru", GetTestSeed());
  const std::string old(2 * kMiB, 'a');
  ASSERT_EQ(store.Set("key", old), Status::kOk);
  EXPECT_EQ(store.Set("key", std::string(2 * kMiB, 'b')), Status::kFullOfUnevictable);
  EXPECT_TRUE(store.Read("key") == old);
}

TEST(StoreTest, ExpiredEntriesAreReclaimedUnderNoeviction) {
  TestStore store(2 * kMiB, "noeviction", GetTestSeed());
  ASSERT_EQ(store.Set("lone", std::string(5000, 'x'), {.deadline = store.now_ms() + 10}),
            Status::kOk);
  FillUntilRejected(store, "k");
  store.AdvanceTime(9);
  EXPECT_EQ(store.Set("k0", std::string(4000, 'y')), Status::kFullNoEviction);
  store.AdvanceTime(1);
  EXPECT_EQ(store.Set("k0", std::string(4000, 'y')), Status::kOk);
  EXPECT_EQ(store.GetStat("expired_keys"), 1);
}

TEST(StoreTest, ExpiredEntriesAreReclaimedBeforeEviction) {
  TestStore store(2 * kMiB, "allkeys-lru", GetTestSeed());
  for (int i = 0; i < 6000; ++i)
    ASSERT_EQ(store.Set("old" + std::to_string(i), kValue), Status::kOk);
  for (int i = 0; i < 6000; ++i) {
    ASSERT_EQ(store.Set("brief" + std::to_string(i), kValue, {.deadline = store.now_ms() + 5}),
              Status::kOk);
  }
  store.AdvanceTime(5);
  for (int i = 0; i < 6000; ++i)
    ASSERT_EQ(store.Set("new" + std::to_string(i), kValue), Status::kOk);
  EXPECT_GT(store.GetStat("expired_keys"), 0);
  EXPECT_EQ(store.GetStat("evicted_keys"), 0);
}

TEST(StoreTest, BackgroundEvictionStartsOnlyAfterMaxmemoryIsReached) {
  TestStore store(8 * kMiB, "allkeys-lru", GetTestSeed());
  int written = 0;
  const auto write = [&] { return store.Set(std::to_string(written++), kValue); };
  while (store.GetStat("used_memory") < 8 * kMiB - 16 * kKiB) {
    for (int i = 0; i < 50; ++i) ASSERT_EQ(write(), Status::kOk);
  }
  store.RunMaintenance();
  EXPECT_EQ(store.GetStat("evicted_keys"), 0);

  for (int i = 0; i < 500; ++i) ASSERT_EQ(write(), Status::kOk);
  store.RunMaintenance();
  const std::uint64_t evicted = store.GetStat("evicted_keys");
  for (int i = 0; i < 100; ++i) ASSERT_EQ(write(), Status::kOk);
  EXPECT_EQ(store.GetStat("evicted_keys"), evicted);
}

TEST(StoreTest, EvictionAmongTiesKeepsProbeDistancesShort) {
  for (const char* policy : {"allkeys-lfu", "allkeys-random", "volatile-ttl"}) {
    TestStore store(2 * kMiB, policy, GetTestSeed());
    for (int i = 0; i < 400'000; ++i) {
      ASSERT_EQ(store.Set(std::to_string(i), kValue, {.deadline = kMaxDeadline}), Status::kOk);
    }
    const SegmentView& view = store->segment().view();
    const Table table = view.geometry().table();
    std::uint64_t reach = 0;
    for (std::uint64_t i = 0; i < table.home_count; ++i) {
      reach += GetProbeLimit(view.buckets()[table.first_bucket + i].control());
    }
    EXPECT_LT(reach, 2 * table.home_count) << policy;
  }
}

TEST(StoreTest, IndexLargerThanLoweredMaxmemoryShrinksAfterFlush) {
  TestStore store(16 * kMiB, "noeviction", GetTestSeed());
  FillUntilRejected(store, "k");
  ASSERT_GT(store.GetStat("index_bytes"), kMiB);
  store->Configure(kMiB, {});
  for (ScanCursor cursor; !cursor.done();) store->DeleteBatch({""}, cursor);
  store.RunMaintenance();
  EXPECT_EQ(store.Set("key", kValue), Status::kOk);
}

TEST(StoreTest, StagedWriteAboveLoweredMaxmemoryIsAborted) {
  TestStore store(16 * kMiB, "allkeys-lru", GetTestSeed());
  ASSERT_EQ(store.Set("key", kValue), Status::kOk);
  ChunkedWrite staged;
  ASSERT_EQ(store->ReserveMemory(staged, store->MakeKey("large"), 8 * kMiB, {}), Status::kOk);
  store->Configure(4 * kMiB, {.policy = *FindPolicy("allkeys-lru")});
  store->AppendChunk(staged, kValue);
  store.RunMaintenance();
  EXPECT_EQ(store->CommitWrite(staged, store->MakeKey("large"), {}), Status::kExceedsMaxMemory);
  EXPECT_EQ(store.Read("key"), kValue);
}

TEST(StoreTest, ShrinkingDuringAMassDeleteOrExpiryLosesNoOtherKey) {
  for (const bool by_expiry : {false, true}) {
    TestStore store(64 * kMiB, "noeviction", GetTestSeed());
    for (int i = 0; i < 200'000; ++i) {
      const bool is_retained = i % 20 == 0;
      ASSERT_EQ(store.Set((is_retained ? "stays" : "goes") + std::to_string(i), "",
                          {.deadline = is_retained ? kNoDeadline : store.now_ms() + 1}),
                Status::kOk);
    }
    if (by_expiry) store.AdvanceTime(1);
    for (ScanCursor cursor; !by_expiry && !cursor.done(); store.RunMaintenance())
      store->DeleteBatch({"goes"}, cursor);
    store.RunMaintenance();
    EXPECT_EQ(store.GetStat("keys"), 10'000);
    EXPECT_LT(store.GetStat("index_bytes"), kMiB);
  }
}

TEST(StoreTest, CollidingKeysAreRejectedOnlyBeyondMaximumProbeDistance) {
  TestStore store(8 * kMiB, "noeviction", GetTestSeed());
  std::vector<std::string> stored;
  Status status = Status::kOk;
  for (std::uint64_t n = 0; status == Status::kOk; ++n) {
    const std::string key = std::to_string(n);
    if (GetHashCursor(store->MakeKey(key).hash) >= kHashCursorEnd / 512) continue;
    status = store.Set(key, key);
    if (status == Status::kOk) stored.push_back(key);
  }
  EXPECT_EQ(status, Status::kTooManyCollisions);
  store.Reopen();
  EXPECT_GT(stored.size(), 400);
  for (const std::string& key : stored) ASSERT_EQ(store.Read(key), key);
}

}  // namespace
}  // namespace larder::test
