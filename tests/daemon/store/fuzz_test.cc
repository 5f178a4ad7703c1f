// Seeded fuzzing of request frames and inherited segments. The sanitizer builds also run it.
#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "daemon/frontends/ring/frame.h"
#include "tests/daemon/store/test_store.h"
#include "tests/support/seed.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

class FuzzTest : public testing::Test {
 protected:
  std::uint64_t GetRandomBelow(std::uint64_t bound) { return random() % bound; }

  std::int64_t GenerateNumber() {
    constexpr std::array<std::int64_t, 8> kBoundaryValues = {0,         1,  -1,     INT64_MAX,
                                                             INT64_MIN, 40, 70'000, 1 << 29};
    return GetRandomBelow(4) == 0 ? static_cast<std::int64_t>(random())
                                  : kBoundaryValues[GetRandomBelow(kBoundaryValues.size())];
  }

  void AppendRequest(std::string& payload) {
    const std::string key = "k" + std::to_string(GetRandomBelow(20));
    const std::string value(GetRandomBelow(3) == 0 ? 40 : GetRandomBelow(300), '7');
    const RequestHeader header{
        .op = static_cast<Op>(GetRandomBelow(static_cast<int>(Op::kLast) + 1)),
        .flags = static_cast<std::uint8_t>(random() & random()),
        .key_size = static_cast<std::uint16_t>(key.size()),
        .value_size = static_cast<std::uint32_t>(value.size()),
        .ttl_ms = GetRandomBelow(2) == 0 ? 1000 : GenerateNumber(),
        .operand = GenerateNumber(),
        .extra = GenerateNumber()};
    payload.append(reinterpret_cast<const char*>(&header), sizeof header).append(key).append(value);
    payload.resize(RoundUp(payload.size(), 8));
  }

  // Overwrites a few bytes of the header, the index or an entry.
  void CorruptSegment(TestStore& store, const std::vector<std::uint64_t>& target_offsets) {
    const std::uint64_t noise = GetRandomBelow(2) == 0 ? random() : GenerateNumber();
    const auto offset = static_cast<off_t>(target_offsets[GetRandomBelow(target_offsets.size())] +
                                           GetRandomBelow(40));
    ASSERT_GT(::pwrite(store.fd(), &noise, 1 + GetRandomBelow(8), offset), 0);
  }

  const std::uint64_t seed = GetTestSeed();
  std::mt19937_64 random{seed};
};

TEST_F(FuzzTest, AnyFrameIsRejectedOrLeavesTheStoreConsistent) {
  TestStore store(kMiB, "allkeys-lru", seed);
  const auto frame = std::make_unique<Frame>();
  SenderState sender;
  std::array<Reply, kMaxFrameRequests> replies;
  int accepted_count = 0;
  int rejected_count = 0;
  for (int i = 0; i < 100'000; ++i) {
    std::string payload;
    std::uint32_t count = 1 + GetRandomBelow(3);
    for (std::uint32_t n = 0; n < count; ++n) AppendRequest(payload);
    while (GetRandomBelow(3) == 0)
      payload[GetRandomBelow(payload.size())] = static_cast<char>(random());
    if (GetRandomBelow(20) == 0) payload.resize(GetRandomBelow(payload.size()));
    if (GetRandomBelow(20) == 0) count = static_cast<std::uint16_t>(GenerateNumber());
    // Exactly sized, so that AddressSanitizer sees a read past the end.
    const std::vector<char> exact_buffer(payload.begin(), payload.end());
    ++(frame->Decode(exact_buffer, count) ? accepted_count : rejected_count);
    frame->Apply(*store, sender, replies);
    store.AdvanceTime(1);
  }
  EXPECT_GT(accepted_count, 10'000);
  EXPECT_GT(rejected_count, 10'000);

  store->AbortWrite(sender.chunked_write);
  EXPECT_EQ(store.GetStat("allocator_corrections"), 0);
  const std::uint64_t key_count = store.GetStat("keys");
  const std::uint64_t entry_bytes = store.GetStat("used_memory") - store.GetStat("index_bytes");
  store.Reopen();
  EXPECT_EQ(store.GetStat("keys"), key_count);
  EXPECT_EQ(store.GetStat("inherited_bytes"), entry_bytes);
}

TEST_F(FuzzTest, CorruptSegmentIsRejectedOrStaysUsable) {
  int rejected_count = 0;
  int adopted_count = 0;
  for (int round = 0; round < 300; ++round) {
    TestStore store(4 * kMiB, "allkeys-lru", random());
    const std::uint64_t key_count = 1 + GetRandomBelow(800);
    std::vector<std::uint64_t> target_offsets(key_count / 4 + 1, 0);
    for (std::uint64_t& target : target_offsets)
      target = GetRandomBelow(offsetof(SegmentHeader, history_saved));
    for (std::uint64_t i = 0; i < key_count; ++i) {
      const std::string key = std::to_string(i);
      ASSERT_EQ(store.Set(key, MakeValue(key, i, i % 3 == 0 ? 1000 : 20)), Status::kOk);
      const SegmentView& view = store->segment().view();
      const std::uint64_t home = view.geometry().GetHomeBucket(GetHashCursor(view.HashKey(key)));
      target_offsets.push_back(view.layout.index_offset + home * sizeof(Bucket));
      target_offsets.push_back(store->Get(store->MakeKey(key))->offset);
    }
    if (GetRandomBelow(2) == 0) {
      target_offsets.insert(target_offsets.end(), key_count / 4,
                            store->segment().view().layout.history_offset());
      store->SaveHistory();
    }
    store.SimulateCrash();
    for (std::uint64_t n = 1 + GetRandomBelow(2); n > 0; --n) CorruptSegment(store, target_offsets);

    try {
      store.Reopen();
    } catch (const std::runtime_error&) {
      ++rejected_count;
      continue;
    }
    ++adopted_count;
    store.RunMaintenance();
    for (std::uint64_t i = 0; i < key_count; ++i) {
      const std::string key = std::to_string(i);
      store.Read(key);
      store->Inspect(store->MakeKey(key));
      ASSERT_EQ(store.Set(key, key), Status::kOk);
      ASSERT_EQ(store.Read(key), key);
    }
    ASSERT_EQ(store.GetStat("keys"), key_count);
    ASSERT_EQ(store.GetStat("inherited_bytes"), 0);
  }
  EXPECT_GT(rejected_count, 30);
  EXPECT_GT(adopted_count, 10);
}

}  // namespace
}  // namespace larder::test
