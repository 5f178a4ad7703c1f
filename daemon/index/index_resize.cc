#include <algorithm>

#include "daemon/index/index.h"
#include "proto/base/fault_point.h"

namespace larder {
namespace {

// Probe sequences lengthen quickly above kMaxLoadFactor. A full cache has kTargetLoadFactor.
constexpr double kMaxLoadFactor = 0.83;
constexpr double kTargetLoadFactor = 0.78;

constexpr std::uint64_t kMaxGrowthFactor = 8;
constexpr std::uint64_t kMaxShrinkFactor = 8;
constexpr double kShrinkThresholdRatio = 0.93;

std::uint64_t ComputeHomeCount(std::uint64_t keys) {
  return static_cast<std::uint64_t>(static_cast<double>(keys) / kSlotsPerBucket /
                                    kTargetLoadFactor);
}

}  // namespace

double Index::GetBytesPerKey() { return kBytesPerBucket / (kSlotsPerBucket * kTargetLoadFactor); }

std::uint64_t Index::GetMaxHomes() const {
  return std::min(Geometry::RoundSizeDown(side_buckets_ - kOverflowBuckets), Geometry::kMaxHomes);
}

void Index::PlanResize(std::uint64_t capacity, std::uint64_t excess_bytes,
                       std::uint64_t expected_keys) {
  const std::uint64_t homes = geometry_.table().home_count;
  // Doubles the table, but never past the size that `capacity` keys need.
  const std::uint64_t max_keys = std::clamp(expected_keys, 2 * size_, kMaxGrowthFactor * size_);
  const std::uint64_t target_homes = Geometry::RoundSizeUp(
      std::clamp(ComputeHomeCount(std::clamp(capacity, size_, max_keys)),
                 std::max(kMinHomes, homes / kMaxShrinkFactor), GetMaxHomes()));
  const auto shrink_threshold =
      static_cast<std::uint64_t>(static_cast<double>(homes) * kShrinkThresholdRatio);
  const bool grow = overloaded() && target_homes > homes;
  // While eviction is far from done, each small shrink would soon be followed by another.
  const bool oversized = target_homes < shrink_threshold &&
                         ComputeHomeCount(capacity) < shrink_threshold &&
                         (homes - target_homes) * kBytesPerBucket >= excess_bytes;
  if (!grow && !oversized && target_homes > homes / 2) return;
  next_table_ = geometry_.WithNextTable(target_homes).next_table();
}

std::uint64_t Index::ComputeRequiredBuckets(std::uint64_t moved_homes) const {
  const Table table = geometry_.table();
  const std::uint64_t homes = moved_homes >= table.home_count
                                  ? next_table_.home_count
                                  : next_table_.GetHomeIndex(table.GetFirstCursor(moved_homes)) + 1;
  return RoundUp(homes, ExpiryHints::kGroupBuckets) + kOverflowBuckets;
}

std::uint64_t Index::ComputeStepGrowth() const {
  const std::uint64_t added = ComputeRequiredBuckets(geometry_.moved_home_count() + kStepHomes) -
                              sides_[GetSide(next_table_.first_bucket)].allocated_end;
  return (added - std::min(added, kStepHomes)) * kBytesPerBucket;
}

std::uint64_t Index::ComputeMaxGrowth(std::uint64_t insert_count,
                                      std::uint64_t expected_keys) const {
  if (insert_count == 0 || (!resizing() && size_ + insert_count <= overload_threshold_)) return 0;
  const std::uint64_t planned = std::max(
      next_table_.home_count,
      Geometry::RoundSizeUp(ComputeHomeCount(std::min(expected_keys, kMaxGrowthFactor * size_))));
  const std::uint64_t max_bytes = std::max(2 * bytes(), planned * kBytesPerBucket);
  const std::uint64_t factor = planned > 3 * geometry_.table().home_count ? kMaxGrowthFactor : 3;
  // Each insert may take a step of one resize, and many pay for the doublings after it.
  const std::uint64_t step_bytes = (factor - 1) * insert_count * kStepHomes * kBytesPerBucket;
  const auto amortized_bytes =
      static_cast<std::uint64_t>(static_cast<double>(insert_count) * GetBytesPerKey());
  return std::min(step_bytes, max_bytes - bytes()) + 2 * amortized_bytes + kMinIndexBytes;
}

std::array<ByteRange, 2> Index::GetByteRanges(SegmentLayout layout, std::uint64_t first_bucket,
                                              std::uint64_t bucket_count) const {
  constexpr std::uint64_t kWordBytes = kLanes * sizeof(AccessWord);
  return {{{layout.index_offset + first_bucket * sizeof(Bucket), bucket_count * sizeof(Bucket)},
           {pages_.words_offset() + first_bucket * kWordBytes, bucket_count * kWordBytes}}};
}

bool Index::AllocateBuckets(const Table& table, std::uint64_t bucket_count) {
  Side& side = sides_[GetSide(table.first_bucket)];
  if (bucket_count <= side.allocated_end) return true;
  for (const ByteRange& range :
       GetByteRanges(table.first_bucket + side.allocated_end, bucket_count - side.allocated_end)) {
    if (!pages_.Acquire(range)) return false;
  }
  // The pages may hold an earlier table.
  for (; side.allocated_end < bucket_count; ++side.allocated_end) {
    const std::uint64_t bucket = table.first_bucket + side.allocated_end;
    PrefetchLine(&word(bucket * kLanes));
    for (unsigned lane = 1; lane < kLanes; ++lane) StoreSlot(bucket * kLanes + lane, {});
    AdvanceVersion(bucket, 0);
    hints_.Clear(bucket);
  }
  return true;
}

// Releases the pages that lie entirely before `end_bucket` of `table`.
void Index::ReleaseBuckets(const Table& table, std::uint64_t end_bucket) {
  Side& side = sides_[GetSide(table.first_bucket)];
  for (const ByteRange& range :
       GetByteRanges(table.first_bucket + side.start, end_bucket - side.start)) {
    const std::uint64_t start = range.offset / pages_.page_size() * pages_.page_size();
    pages_.Release({start, range.end() - start});
  }
  side.start = end_bucket;
}

void Index::PublishGeometry(Geometry geometry) {
  geometry_ = geometry;
  view_.header().geometry.store(geometry.word(), std::memory_order_release);
  // As in AdvanceVersion: the old table's versions no longer cover the keys that left it.
  std::atomic_thread_fence(std::memory_order_release);

  const auto homes = static_cast<double>(geometry.table().home_count);
  overload_threshold_ = static_cast<std::uint64_t>(homes * kSlotsPerBucket * kMaxLoadFactor);
}

bool Index::RunResizeStep(const std::function<void(const Entry&)>& drop) {
  const Table table = geometry_.table();
  const std::uint64_t from = geometry_.moved_home_count();
  const std::uint64_t to = std::min(from + kStepHomes, table.home_count);
  if (!AllocateBuckets(next_table_, ComputeRequiredBuckets(to))) return false;

  moving_slots_.clear();
  for (std::uint64_t home = table.first_bucket + from; home < table.first_bucket + to; ++home) {
    ForEachHomeSlot(buckets_, home, GetProbeLimit(buckets_[home].control()),
                    [this](SlotId id, Slot slot) {
                      PrefetchLine(view_.base + slot.offset());
                      moving_slots_.push_back(id);
                    });
  }
  std::vector<Entry> unplaced_entries;
  for (const SlotId id : moving_slots_) {
    const Entry moved = entry(id);
    const std::uint64_t hash = view_.HashKey(moved.key());
    const std::uint64_t home =
        next_table_.first_bucket + next_table_.GetHomeIndex(GetHashCursor(hash));
    if (InsertSlot(home, hash, moved, word(id).load(std::memory_order_relaxed)) == kNoSlot) {
      unplaced_entries.push_back(moved);
    }
  }
  HitFaultPoint("resize.copied");

  const Geometry published = geometry_.WithNextTable(next_table_.home_count).WithMovedHomes(to);
  const bool finished = to == table.home_count;
  if (finished) next_table_ = {};
  PublishGeometry(finished ? published.WithResizeFinished() : published);
  HitFaultPoint("resize.published");

  // Some overflowed into buckets that stay in use.
  for (const SlotId id : moving_slots_) StoreSlot(id, {});
  Side& side = sides_[GetSide(table.first_bucket)];
  ReleaseBuckets(table, finished ? RoundUp(side.allocated_end,
                                           pages_.page_size() / sizeof(AccessWord) / kLanes)
                                 : to);
  side.end = std::max(side.end, side.start);
  if (finished) side = {};

  step_due_ = false;
  ++slot_generation_;
  for (const Entry& dropped : unplaced_entries) {
    UpdateCounts(dropped.slot(), -1);
    drop(dropped);
  }
  return true;
}

}  // namespace larder
