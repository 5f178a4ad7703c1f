#include "daemon/index/index.h"

#include "proto/base/check.h"
#include "proto/base/fault_point.h"

namespace larder {

Index::Index(const SegmentFile& segment, PageAllocator& pages)
    : file_(segment),
      view_(segment.view()),
      buckets_(view_.buckets()),
      side_buckets_(view_.layout.side_buckets()),
      pages_(pages),
      hints_(2 * side_buckets_),
      geometry_(view_.geometry()) {}

void Index::PrefetchCandidate(std::uint64_t hash) const {
  const std::uint64_t home = GetHomeBucket(hash);
  hints_.Prefetch(home);
  const bool found = ProbeSlots(buckets_, home, GetProbeLimit(buckets_[home].control()), hash,
                                [this](SlotId, Slot slot) {
                                  view_.PrefetchEntry(slot);
                                  return true;
                                });
  // An insert would overflow into the following buckets.
  if (!found && buckets_[home].MatchLanes(0) == 0) {
    view_.PrefetchHome(home + 1);
    view_.PrefetchHome(home + 2);
  }
}

void Index::AdvanceVersion(std::uint64_t home, unsigned probe_limit) {
  buckets_[home].lanes[0].store(MakeControlWord(file_.AllocateSerial(), probe_limit),
                                std::memory_order_release);
  // Orders every later store after the new version. Pairs with the fence in HomeReader::Validate.
  std::atomic_thread_fence(std::memory_order_release);
}

void Index::UpdateCounts(Slot slot, int delta) {
  size_ += delta;
  size_with_ttl_ += slot.has_ttl() ? delta : 0;
  LARDER_DCHECK(size_with_ttl_ <= size_ && size_ <= kMaxSegmentBytes / Slot::kOffsetUnit);
}

void Index::MarkOccupied(std::uint64_t bucket, const Entry& entry) {
  if (entry.header.deadline != kNoDeadline) hints_.RecordDeadline(bucket, entry.header.deadline);
  Side& side = sides_[GetSide(bucket)];
  const std::uint64_t offset = bucket - GetSide(bucket) * side_buckets_;
  if (offset >= side.end) side.end = RoundUp(offset + 1, ExpiryHints::kGroupBuckets);
}

SlotId Index::InsertSlot(std::uint64_t home, std::uint64_t hash, const Entry& entry,
                         AccessWord word) {
  const std::uint64_t end = std::min(home + kMaxDisplacement + 1, GetAllocatedEnd(home));
  for (std::uint64_t bucket = home; bucket < end; ++bucket) {
    const unsigned free_lanes = buckets_[bucket].MatchLanes(0);
    if (free_lanes == 0) continue;
    const auto displacement = static_cast<unsigned>(bucket - home);
    // The probe limit is stored first, so that no slot is ever beyond it.
    if (displacement > GetProbeLimit(buckets_[home].control())) AdvanceVersion(home, displacement);
    const SlotId id = bucket * kLanes + std::countr_zero(free_lanes);
    view_.words[id].store(word, std::memory_order_relaxed);
    StoreSlot(id, entry.slot().WithLabel(Slot::MakeLabel(hash, displacement)));
    MarkOccupied(bucket, entry);
    return id;
  }
  return kNoSlot;
}

SlotId Index::Insert(std::uint64_t hash, const Entry& entry, AccessWord word) {
  LARDER_DCHECK(Find({entry.key(), hash}) == kNoSlot);
  const SlotId id = InsertSlot(GetHomeBucket(hash), hash, entry, word);
  if (id == kNoSlot) return id;
  HitFaultPoint("insert.stored");
  UpdateCounts(entry.slot(), +1);
  step_due_ = resizing();
  return id;
}

void Index::Replace(SlotId id, const Entry& entry) {
  const Slot old_slot = slot(id);
  LARDER_CHECK(old_slot);
  const std::uint64_t home = id / kLanes - old_slot.displacement();
  LARDER_DCHECK(home == GetHomeBucket(view_.HashKey(entry.key())));
  LARDER_DCHECK(old_slot.displacement() <= GetProbeLimit(buckets_[home].control()));
  StoreSlot(id, entry.slot().WithLabel(old_slot.label()));
  HitFaultPoint("replace.stored");
  AdvanceVersion(home, GetProbeLimit(buckets_[home].control()));
  HitFaultPoint("replace.raised");
  UpdateCounts(old_slot, -1);
  UpdateCounts(entry.slot(), +1);
  MarkOccupied(id / kLanes, entry);
}

// Also advances the home's version, and lowers its probe limit if possible.
void Index::ClearSlot(SlotId id) {
  LARDER_CHECK(slot(id));
  const std::uint64_t home = id / kLanes - slot(id).displacement();
  StoreSlot(id, {});
  HitFaultPoint("erase.stored");
  const auto has_slot_at = [&](unsigned displacement) {
    bool found = false;
    for (unsigned lane = 1; lane < kLanes; ++lane) {
      found |= buckets_[home + displacement].slot(lane).displacement() == displacement;
    }
    return found;
  };
  unsigned probe_limit = GetProbeLimit(buckets_[home].control());
  if (id / kLanes == home + probe_limit) {
    while (probe_limit > 0 && !has_slot_at(probe_limit)) --probe_limit;
  }
  AdvanceVersion(home, probe_limit);
}

void Index::Erase(SlotId id) {
  const bool was_full = buckets_[id / kLanes].MatchLanes(0) == 0;
  UpdateCounts(slot(id), -1);
  ClearSlot(id);
  ++slot_generation_;
  if (was_full) BackfillSlot(id);
}

// Backward-shift deletion: moves keys that overflowed past `hole` towards their homes. Without it,
// steady churn would leave most keys displaced.
void Index::BackfillSlot(SlotId hole) {
  const std::uint64_t end = GetAllocatedEnd(hole / kLanes);
  for (std::uint64_t bucket = hole / kLanes + 1; bucket < end; ++bucket) {
    const bool full = buckets_[bucket].MatchLanes(0) == 0;
    unsigned farthest = 0;  // displacement * kLanes + lane
    for (unsigned lane = 1; lane < kLanes; ++lane) {
      farthest = std::max(farthest, buckets_[bucket].slot(lane).displacement() * kLanes + lane);
    }
    const auto distance = static_cast<unsigned>(bucket - hole / kLanes);
    if (farthest / kLanes >= distance) {
      const SlotId from = bucket * kLanes + farthest % kLanes;
      const Slot moved = slot(from);
      const std::uint64_t home = bucket - moved.displacement();
      word(hole).store(word(from).load(std::memory_order_relaxed), std::memory_order_relaxed);
      if (moved.has_ttl()) hints_.PropagateHint(hole / kLanes, bucket);
      StoreSlot(hole, moved.WithLabel(moved.label() - distance));
      HitFaultPoint("backfill.copied");
      // A reader that probed `hole` before the copy must retry, not find the old slot empty.
      AdvanceVersion(home, GetProbeLimit(buckets_[home].control()));
      ClearSlot(from);
      hole = from;
    }
    if (!full) return;
  }
}

void Index::CollectSlots(ScanCursor& scan, std::vector<SlotId>& slots) const {
  const ScanCursor::Range range = scan.Advance(geometry_);
  const std::uint64_t home = geometry_.GetHomeBucket(range.begin);
  const bool whole_home = (range.begin == 0 || geometry_.GetHomeBucket(range.begin - 1) != home) &&
                          range.end == geometry_.GetHomeEndCursor(range.begin);
  ForEachHomeSlot(buckets_, home, GetProbeLimit(buckets_[home].control()), [&](SlotId id, Slot) {
    if (whole_home || range.Contains(view_.HashKey(entry(id).key()))) slots.push_back(id);
  });
}

}  // namespace larder
