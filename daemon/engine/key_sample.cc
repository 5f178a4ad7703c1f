#include "daemon/engine/key_sample.h"

#include <algorithm>
#include <functional>
#include <map>
#include <ranges>

#include "daemon/engine/engine.h"

namespace larder {
namespace {

constexpr int kHomesPerSampleBatch = 16;
constexpr int kMaxSampleBatches = 512;

// The keys with the highest scores. Ties go to the key that was added first.
class TopKeys {
 public:
  explicit TopKeys(std::size_t capacity) : capacity_(capacity) {}

  void AddCandidate(std::int64_t score, const Index& index, SlotId id, const KeyInfo& info) {
    if (keys_.size() == capacity_ && (keys_.empty() || score <= keys_.rbegin()->first)) return;
    const std::string_view key = index.entry(id).key();
    const std::uint64_t hash = index.segment().HashKey(key);
    if (std::ranges::contains(keys_ | std::views::values, hash, &SampledKey::hash)) return;
    keys_.emplace(score, SampledKey{hash, std::string(key.substr(0, SampledKey::kMaxPrefixBytes)),
                                    static_cast<std::uint32_t>(key.size()), info});
    if (keys_.size() > capacity_) keys_.erase(std::prev(keys_.end()));
  }

  std::vector<SampledKey> TakeKeys() {
    return keys_ | std::views::values | std::views::as_rvalue | std::ranges::to<std::vector>();
  }

 private:
  std::size_t capacity_;
  std::multimap<std::int64_t, SampledKey, std::greater<>> keys_;
};

// The last two ticks tie, since the clock may have just advanced. A key in constant use then keeps
// its rank between calls, while a key that was read once drops out.
std::int64_t ComputeRecencyScore(const Store& store, SlotId id) {
  const AccessRecorder& history = store.history();
  const AccessWord word = store.index().word(id).load(std::memory_order_relaxed);
  const std::uint64_t age = history.clock().tick() - history.GetLastAccessTick(word);
  return -static_cast<std::int64_t>(std::max<std::uint64_t>(age, 1));
}

void CollectByHash(const Index& index, std::uint64_t hash, std::vector<SlotId>& ids) {
  const Bucket* buckets = index.segment().buckets();
  const std::uint64_t home = index.GetHomeBucket(hash);
  ProbeSlots(buckets, home, GetProbeLimit(buckets[home].control()), hash, [&](SlotId id, Slot) {
    ids.push_back(id);
    return false;
  });
}

}  // namespace

KeySample SampleKeys(Engine& engine, std::uint64_t cursor,
                     std::span<const std::uint64_t> priority_hashes, std::size_t count) {
  TopKeys hottest(count);
  TopKeys largest(count);
  std::vector<SlotId> ids;
  const auto rank_keys = [&](const Store& store) {
    const Index& index = store.index();
    for (const SlotId id : ids) index.segment().PrefetchEntry(index.slot(id));
    for (const SlotId id : ids) {
      const KeyInfo info = store.GetKeyInfo(id);
      if (info.ttl && info.ttl->count() <= 0) continue;
      hottest.AddCandidate(info.frequency ? *info.frequency : ComputeRecencyScore(store, id), index,
                           id, info);
      largest.AddCandidate(static_cast<std::int64_t>(info.memory_bytes), index, id, info);
    }
    ids.clear();
  };

  for (const std::uint64_t hash : priority_hashes) {
    const LockedStore store = engine.LockStore();
    CollectByHash(store->index(), hash, ids);
    rank_keys(*store);
  }
  std::uint64_t examined_count = 0;
  ScanCursor scan(cursor);
  for (int batch = 0; batch < kMaxSampleBatches && !scan.done(); ++batch) {
    const LockedStore store = engine.LockStore();
    for (int i = 0; i < kHomesPerSampleBatch && !scan.done(); ++i)
      store->index().CollectSlots(scan, ids);
    examined_count += ids.size();
    rank_keys(*store);
  }
  return {hottest.TakeKeys(), largest.TakeKeys(), examined_count, scan.token()};
}

DecodedHistory DecodeHistory(Engine& engine, std::span<const std::uint32_t> words) {
  constexpr std::size_t kWordsPerBatch = 256;
  DecodedHistory decoded;
  for (std::size_t next = 0; next < words.size();) {
    const LockedStore store = engine.LockStore();
    for (const std::size_t end = std::min(next + kWordsPerBatch, words.size()); next < end;
         ++next) {
      const auto idle = store->history().GetWordIdleTime(words[next]);
      const auto frequency = store->history().GetWordFrequency(words[next]);
      if (idle) decoded.idle_ms.push_back(idle->count());
      if (frequency) decoded.frequencies.push_back(*frequency);
    }
    // The policy changed between two batches.
    if (!decoded.idle_ms.empty() && !decoded.frequencies.empty()) {
      decoded = {};
      next = 0;
    }
  }
  return decoded;
}

}  // namespace larder
