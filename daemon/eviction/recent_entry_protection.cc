#include "daemon/eviction/recent_entry_protection.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

namespace larder {
namespace {

// A size class bursts when its share of the recent inserts is this multiple of its baseline share.
constexpr float kBurstFactor = 1.5F;
// The window's length, as a fraction of the horizon.
constexpr float kWindowFraction = 0.3F;
// It opens when a sweep's count of inserts with a ghost has fallen by kBurstFactor, and by this
// many standard deviations more.
constexpr float kNoiseMargin = 3;

}  // namespace

void RecentEntryProtection::InsertCounts::Add(const InsertCounts& other) {
  std::ranges::transform(by_size, other.by_size, by_size.begin(), std::plus{});
  total += other.total;
  with_ghost += other.with_ghost;
}

void RecentEntryProtection::RecordInsert(std::uint32_t size_class, bool had_ghost) {
  for (InsertCounts* counts : {&GetRecord(0).inserts, &recent_inserts_}) {
    ++counts->by_size[size_class];
    ++counts->total;
    counts->with_ghost += had_ghost ? 1 : 0;
  }
  DetectBurst(size_class);
}

void RecentEntryProtection::RecordEviction(AccessWord word) {
  const std::uint32_t idle_sweeps = ReuseModel::EstimateIdleSweeps(GetCell(word));
  if (idle_sweeps <= kMaxHorizon) {
    GetRecord(idle_sweeps).evicted_weight += GetSizeWeight(GetSizeClass(word));
  }
}

// LRU would hold the youngest entries, resident or evicted, up to the weight of the resident ones.
void RecentEntryProtection::UpdateHorizon(const ResidentEntryHistogram& residency) {
  float free_weight = std::ranges::fold_left(residency.weight_by_age, 0.0F, std::plus{});
  horizon_ = 0;
  for (std::uint32_t age = 0; horizon_ < kMaxHorizon && free_weight > 0; ++age) {
    free_weight -= residency.weight_by_age[age];
    for (; ReuseModel::ComputeAge(horizon_) == age && horizon_ < kMaxHorizon; ++horizon_) {
      free_weight -= static_cast<float>(GetRecord(horizon_).evicted_weight);
    }
    horizon_age_ = age;
  }

  // After a restart or a policy switch, the resident entries approximate the unrecorded inserts.
  if (!std::exchange(has_baseline_, true)) {
    GetRecord(kMaxHorizon + 1).inserts = {
        residency.count_by_size,
        std::ranges::fold_left(residency.count_by_size, 0.0F, std::plus{})};
  }
}

void RecentEntryProtection::EndSweep() {
  ++sweep_;
  GetRecord(0) = {};
  recent_inserts_ = baseline_inserts_ = {};
  for (std::uint32_t sweeps_ago = 0; sweeps_ago < records_.size(); ++sweeps_ago) {
    (sweeps_ago <= horizon_ ? recent_inserts_ : baseline_inserts_)
        .Add(GetRecord(sweeps_ago).inserts);
  }
  bursting_size_mask_ = 0;
  bursting_count_ = 0;
  first_protected_class_ = ReuseModel::kClasses;
  for (std::uint32_t size_class = 0; size_class <= kMaxSizeClass; ++size_class)
    DetectBurst(size_class);
  UpdateWindow();
}

void RecentEntryProtection::UpdateWindow() {
  const InsertCounts& latest = GetRecord(1).inserts;
  const float expected_count =
      latest.total * baseline_inserts_.with_ghost / std::max(baseline_inserts_.total, 1.0F);
  const auto window = static_cast<std::uint32_t>(kWindowFraction * static_cast<float>(horizon_));
  if (kBurstFactor * latest.with_ghost + kNoiseMargin * std::sqrt(expected_count) <
      expected_count) {
    window_sweeps_left_ = window;
  } else if (window_sweeps_left_ > 0) {
    --window_sweeps_left_;
  }
  window_age_limit_ = window_sweeps_left_ > 0 ? ReuseModel::ComputeAge(window) + 1 : 0;
}

// Without a baseline, every size class that has an insert bursts.
void RecentEntryProtection::DetectBurst(std::uint32_t size_class) {
  const float recent_count = recent_inserts_.by_size[size_class];
  if (recent_count > 0 && (bursting_size_mask_ >> size_class & 1) == 0 &&
      recent_count * baseline_inserts_.total >=
          kBurstFactor * baseline_inserts_.by_size[size_class] * recent_inserts_.total) {
    bursting_size_mask_ |= 1U << size_class;
    bursting_count_ += recent_count;
    if (2 * bursting_count_ > recent_inserts_.total)
      first_protected_class_ = ReuseModel::kNewClasses;
  }
}

}  // namespace larder
