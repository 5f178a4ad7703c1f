#pragma once

#include <array>
#include <cstdint>

#include "daemon/eviction/size_model.h"
#include "proto/segment/bucket.h"

namespace larder {

// Protects entries that the models cannot score yet, until the horizon: the age at which LRU would
// evict them. They therefore take no more memory than under LRU. Two kinds are protected:
//
// - A control group, chosen by hash. The daemon does not see a reader's miss, so without resident
//   entries of an age it could never learn that the hit rate at that age has risen.
// - Every entry of a size class whose share of the inserts has risen sharply. That indicates a new
// kind of
//   entry, and the first reads may come after all of them have been written.
//
// A burst of keys without a ghost is either a new kind of entry or a scan. It opens a window: every
// entry is protected for a fraction of the horizon, which bounds what a scan can displace.
class RecentEntryProtection {
 public:
  bool IsProtected(AccessWord word, Slot slot) const {
    const bool is_reused = ReuseModel::GetClass(GetCell(word)) >= first_protected_class_;
    const bool is_bursting = (bursting_size_mask_ >> GetSizeClass(word) & 1) != 0;
    const bool is_control = slot.label() < kControlLabelLimit;
    const bool is_selected = is_control | is_bursting | is_reused;  // Without branches.
    return GetCell(word) % ReuseModel::kAges < (is_selected ? horizon_age_ + 1 : window_age_limit_);
  }

  void RecordInsert(std::uint32_t size_class, bool had_ghost);
  void RecordEviction(AccessWord word);
  void UpdateHorizon(const ResidentEntryHistogram& residency);
  void EndSweep();

 private:
  // One key in 64: the high bits of a slot's label are hash bits.
  static constexpr std::uint32_t kControlLabelLimit = (1U << (64 - Slot::kLabelShift)) / 64;
  // In sweeps. The default is one turnover of entries of equal size.
  static constexpr std::uint32_t kDefaultHorizon = 16;
  static constexpr std::uint32_t kMaxHorizon = 64;

  struct InsertCounts {
    std::array<float, kMaxSizeClass + 1> by_size{};
    float total = 0;
    float with_ghost = 0;

    void Add(const InsertCounts& other);
  };
  struct SweepRecord {
    InsertCounts inserts;
    std::uint64_t evicted_weight = 0;  // Of the evicted entries that were last used in this sweep.
  };

  SweepRecord& GetRecord(std::uint32_t sweeps_ago) {
    return records_[(sweep_ - sweeps_ago) % records_.size()];
  }
  void DetectBurst(std::uint32_t size_class);
  void UpdateWindow();

  std::uint32_t bursting_size_mask_ = 0;
  float bursting_count_ = 0;  // The recent inserts of those size classes.
  // A burst that is most of the inserts can fill the cache. Reused entries are then protected too,
  // or it would displace entries that LRU keeps.
  std::uint32_t first_protected_class_ = ReuseModel::kClasses;
  std::uint32_t horizon_ = kDefaultHorizon;  // In sweeps.
  std::uint32_t horizon_age_ = ReuseModel::ComputeAge(kDefaultHorizon);
  std::uint32_t window_age_limit_ = 0;  // Exclusive, so zero protects nothing.
  std::uint32_t window_sweeps_left_ = 0;
  std::uint32_t sweep_ = 0;
  bool has_baseline_ = false;
  InsertCounts recent_inserts_;    // Within the horizon.
  InsertCounts baseline_inserts_;  // In the other records.
  std::array<SweepRecord, 2 * kMaxHorizon> records_;
};

}  // namespace larder
