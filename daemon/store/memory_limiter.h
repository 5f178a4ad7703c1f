#pragma once

#include <cstdint>
#include <limits>

#include "daemon/eviction/evictor.h"
#include "daemon/stats/histogram.h"
#include "daemon/store/expirer.h"
#include "daemon/store/keyspace.h"
#include "proto/base/check.h"
#include "proto/ipc/request.h"

namespace larder {

// Keeps used memory within maxmemory: by expiry first, then by eviction, else by rejecting writes.
//
// After maxmemory is lowered, used memory exceeds it until background eviction finishes. Meanwhile
// a write only has to avoid increasing used memory.
class MemoryLimiter {
 public:
  static constexpr std::uint64_t kUnlimitedVictims = std::numeric_limits<std::uint64_t>::max();

  MemoryLimiter(Keyspace& keys, AccessRecorder& history, std::uint64_t seed)
      : keys_(keys), history_(history), expirer_(keys), evictor_(keys.index(), history, seed) {}

  void Configure(std::uint64_t maxmemory);
  std::uint64_t maxmemory() const { return maxmemory_; }

  // A second limit, for comparing policies on equal numbers of entries.
  void SetMaxKeys(std::uint64_t max_keys) { max_keys_ = max_keys; }

  // A lower limit for as long as the host cannot supply maxmemory; zero removes it.
  void SetHostLimit(std::uint64_t bytes);
  bool limited_by_host() const { return limit_ < maxmemory_; }

  std::uint64_t used_bytes() const { return keys_.used_bytes() + reserved_bytes_ + ghost_bytes_; }
  std::uint64_t ghost_bytes() const { return ghost_bytes_; }
  std::uint64_t free_bytes() const { return limit_ - std::min(limit_, used_bytes()); }
  std::uint64_t excess_bytes() const { return used_bytes() - std::min(limit_, used_bytes()); }

  // Ensures that `bytes` are free, without evicting `excluded_slot`. A rejection evicts nothing;
  // kInProgress means that `max_victims` was not enough.
  Status ReclaimMemory(std::uint64_t bytes, Slot excluded_slot,
                       std::uint64_t max_victims = kUnlimitedVictims) {
    return bytes <= free_bytes() ? Status::kOk : ExpireAndEvict(bytes, excluded_slot, max_victims);
  }
  // The result of ReclaimMemory for `bytes` and `inserts` new keys, without evicting.
  Status CheckCapacity(std::uint64_t bytes, std::uint64_t inserts) {
    const Status status =
        ReclaimMemory(bytes + keys_.index().ComputeMaxGrowth(inserts, GetExpectedKeys()), {}, 0);
    return status == Status::kInProgress ? Status::kOk : status;
  }
  // ReclaimMemory for a new key, including its share of the index's growth.
  Status ReclaimForInsert(std::uint64_t bytes) {
    const Index& index = keys_.index();
    if (index.size() >= max_keys_ && !EvictOne()) [[unlikely]] {
      return GetOutOfMemoryStatus();
    }
    if (index.overloaded() || index.step_due()) [[unlikely]] {
      return ReclaimWhileResizing(bytes);
    }
    return ReclaimMemory(bytes, {});
  }
  // The access word for a new entry that is about to enter the index.
  AccessWord MakeInitialWord(std::uint64_t hash, const Entry& entry) {
    const AccessWord word = history_.RecordInsert();
    return evictor_.adaptive() != nullptr ? RecordAdaptiveInsert(word, hash, entry) : word;
  }
  // Call just before a client's delete erases the entry.
  void RecordDeletion(SlotId id) {
    if (AdaptivePolicy* adaptive = evictor_.adaptive()) adaptive->RecordDeletion(id);
  }
  void Prefetch(std::uint64_t hash) const {
    if (const AdaptivePolicy* adaptive = evictor_.adaptive()) adaptive->Prefetch(hash);
  }
  // The hint expires unless it is repeated, so that an oversized index shrinks again.
  void ExpectKeys(std::uint64_t key_count) {
    constexpr std::int64_t kHintTtlMs = 5000;
    expected_keys_ = keys_.index().size() + key_count;
    expected_until_ms_ = history_.now_ms() + kHintTtlMs;
  }
  // Counts memory that was reclaimed, but is not allocated yet, as used.
  void AddReservation(std::uint64_t bytes) { reserved_bytes_ += bytes; }
  void ReleaseReservation(std::uint64_t bytes) {
    LARDER_CHECK(bytes <= reserved_bytes_);
    reserved_bytes_ -= bytes;
  }

  // Runs one batch of background work. True if more remains.
  bool Maintain();

  Expirer& expirer() { return expirer_; }
  std::uint64_t evicted_count() const { return evicted_count_; }
  // In milliseconds, under the policies that track it.
  const Histogram& victim_idle_times() const { return victim_idle_times_; }

 private:
  // The number of entries of the current mean size that fit the limit.
  std::uint64_t EstimateKeyCapacity() const;
  // Zero unless a hint from ExpectKeys is in effect.
  std::uint64_t GetExpectedKeys() const;
  Status ExpireAndEvict(std::uint64_t bytes, Slot excluded_slot, std::uint64_t max_victims);
  std::uint64_t GetEvictableBytes(Slot excluded_slot) const;
  // Excludes pinned entries, whose eviction frees almost nothing.
  bool CanEvict(std::uint64_t bytes, Slot excluded_slot) const;
  Status GetOutOfMemoryStatus() const;
  void Evict(SlotId victim);
  bool EvictOne();
  AccessWord RecordAdaptiveInsert(AccessWord word, std::uint64_t hash, const Entry& entry);
  // The ghost table grows only into free memory, so it never causes a rejection.
  void UpdateGhostBudget();
  Status ReclaimWhileResizing(std::uint64_t bytes);
  void PlanIndexResize();
  bool ResizeIndex();
  bool EvictInBackground();

  Keyspace& keys_;
  AccessRecorder& history_;
  Expirer expirer_;
  Evictor evictor_;
  std::uint64_t maxmemory_ = 0;
  std::uint64_t host_limit_ = 0;
  std::uint64_t limit_ = 0;
  std::uint64_t max_keys_ = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t reserved_bytes_ = 0;
  std::uint64_t ghost_bytes_ = 0;
  std::uint64_t evicted_count_ = 0;
  std::uint64_t expected_keys_ = 0;
  std::int64_t expected_until_ms_ = 0;
  // Whether a write has had to evict. Until then, no headroom is freed.
  bool has_evicted_ = false;
  Histogram victim_idle_times_{1'000'000'000};
};

}  // namespace larder
