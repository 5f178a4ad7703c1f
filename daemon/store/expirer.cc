#include "daemon/store/expirer.h"

#include <algorithm>
#include <bit>

#include "proto/base/fault_point.h"

namespace larder {
namespace {

constexpr std::uint64_t kBucketsPerGroup = ExpiryHints::kGroupBuckets;
constexpr std::int64_t kHintsPerEntry = 16;  // Checking this many hints costs as much as one entry.

}  // namespace

bool Expirer::Run(std::int64_t now_ms, std::int64_t budget) {
  Index& index = keys_.index();
  ExpiryHints& hints = index.hints();
  if (cursor_ == 0) {
    earliest_remaining_ = std::min(earliest_remaining_, hints.earliest_recorded());
    hints.ResetEarliestRecorded();
    earliest_skipped_ = ExpiryHints::kNever;
    pass_geometry_ = index.segment().geometry().word();
  }
  const std::uint64_t groups = index.live_bucket_count() / kBucketsPerGroup;
  if (cursor_ == 0) pass_length_ = std::bit_ceil(groups);
  // An odd stride visits every group. A golden-ratio one empties the table evenly, like ScanCursor.
  const std::uint64_t stride = (pass_length_ * 0x9E3779B9 >> 32) | 1;
  for (budget *= kHintsPerEntry; cursor_ < pass_length_; ++cursor_, --budget) {
    if (budget <= 0) return false;
    const std::uint64_t group = cursor_ * stride & (pass_length_ - 1);
    if (group >= groups) continue;
    const std::uint64_t bucket = index.GetLiveBucket(group * kBucketsPerGroup);
    if (const Deadline earliest = hints.GetEarliestDeadline(bucket); earliest > now_ms) {
      earliest_skipped_ = std::min(earliest_skipped_, earliest);
    } else {
      budget -= ExpireGroup(bucket, now_ms) * kHintsPerEntry;
    }
  }
  cursor_ = 0;
  // A resize renumbers the live buckets, so a pass that overlapped one may have missed some.
  if (pass_geometry_ == index.segment().geometry().word()) earliest_remaining_ = earliest_skipped_;
  return true;
}

// Returns the cost, in entries examined.
std::int64_t Expirer::ExpireGroup(std::uint64_t first_bucket, std::int64_t now_ms) {
  Index& index = keys_.index();
  const SlotId begin = first_bucket * kLanes;
  const SlotId end = begin + kBucketsPerGroup * kLanes;
  const auto has_ttl = [&](SlotId id) { return id % kLanes != 0 && index.slot(id).has_ttl(); };
  for (SlotId id = begin; id < end; ++id) {
    if (has_ttl(id)) PrefetchLine(index.segment().base + index.slot(id).offset());
  }
  std::int64_t cost = 1;
  Deadline earliest = ExpiryHints::kNever;
  for (SlotId id = begin; id < end; ++id) {
    // Erasing can pull a later key into this slot, but never into an earlier one.
    while (has_ttl(id) && ExpireIfDue(id, now_ms)) {
      HitFaultPoint("expire.erased");
      cost += 4;
    }
    if (!has_ttl(id)) continue;
    earliest = std::min(earliest, index.entry(id).grace_deadline());
    ++cost;
  }
  index.hints().Clear(first_bucket);
  index.hints().RecordDeadline(first_bucket, earliest);
  return cost;
}

}  // namespace larder
