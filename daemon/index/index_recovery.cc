// A killed daemon leaves at most one operation incomplete, and no slot that refers to freed memory:
//   - a slot changed but its home's version not advanced, so every version is advanced first;
//   - a key in two slots of its home, from a backfill;
//   - keys in the table that the geometry does not map them to, from a resize step.
// Anything else is corruption. A kill during recovery also leaves only these states.
#include <stdexcept>

#include "daemon/index/index.h"
#include "proto/base/fault_point.h"

namespace larder {
namespace {

constexpr std::uint64_t kPrefetchBuckets = 4;

}  // namespace

void Index::Open(const std::function<void(const Entry&)>& inherit) {
  if (geometry_.word() == 0) return CreateTable();
  InheritTables();

  const std::uint64_t last_serial = file_.AllocateSerial();
  const std::uint64_t bucket_count = live_bucket_count();
  for (std::uint64_t index = 0; index < bucket_count; ++index) {
    const std::uint64_t home = GetLiveBucket(index);
    const std::uint64_t control = buckets_[home].control();
    if (GetBucketVersion(control) == 0 || GetBucketVersion(control) > last_serial) {
      throw CorruptSegmentError("a bucket has an invalid version");
    }
    // An unpublished resize step may have set a probe limit past the allocated buckets.
    AdvanceVersion(
        home, std::min<std::uint64_t>(GetProbeLimit(control), GetAllocatedEnd(home) - 1 - home));
    HitFaultPoint("recover.raised");
  }
  for (std::uint64_t index = 0; index < bucket_count; ++index) {
    const Bucket& prefetch_bucket =
        buckets_[GetLiveBucket(std::min(index + kPrefetchBuckets, bucket_count - 1))];
    for (unsigned lane = 1; lane < kLanes; ++lane) {
      PrefetchLine(view_.base + prefetch_bucket.slot(lane).offset());
      InheritSlot(GetLiveBucket(index) * kLanes + lane, inherit);
    }
    HitFaultPoint("recover.checked");
  }
  // The last daemon may have died in Move, between publishing the layout and the geometry.
  PublishGeometry(geometry_.WithNewEpoch());
}

void Index::CreateTable() {
  const Geometry first = geometry_.WithNextTable(kMinHomes).WithResizeFinished();
  if (!AllocateBuckets(first.table(), kMinHomes + kOverflowBuckets)) {
    throw std::runtime_error("/dev/shm is full; free or enlarge it (in Docker, --shm-size)");
  }
  HitFaultPoint("start.table");
  PublishGeometry(first);
}

void Index::InheritTables() {
  const Table table = geometry_.table();
  const std::uint64_t moved = geometry_.moved_home_count();
  const auto is_valid_size = [this](std::uint64_t homes) {
    return homes >= kMinHomes && homes <= GetMaxHomes();
  };
  if (geometry_.resizing()) next_table_ = geometry_.next_table();
  if (!is_valid_size(table.home_count) || moved >= table.home_count || moved % kStepHomes != 0 ||
      (resizing() ? moved == 0 || !is_valid_size(next_table_.home_count) : moved != 0) ||
      (resizing() && geometry_.WithNextTable(next_table_.home_count).word() != geometry_.word())) {
    throw CorruptSegmentError("its index has an invalid geometry");
  }
  const auto inherit_table = [this](const Table& source, std::uint64_t start, std::uint64_t end) {
    sides_[GetSide(source.first_bucket)] = {start, end, end};
    const auto [buckets, words] = GetByteRanges(source.first_bucket + start, end - start);
    pages_.Inherit(buckets);
    if (!pages_.Acquire(words)) throw std::runtime_error("no memory for the access words");
  };
  inherit_table(table, moved,
                RoundUp(table.home_count, ExpiryHints::kGroupBuckets) + kOverflowBuckets);
  if (resizing()) inherit_table(next_table_, 0, ComputeRequiredBuckets(moved));
}

void Index::InheritSlot(SlotId id, const std::function<void(const Entry&)>& inherit) {
  const Slot found = slot(id);
  if (!found) return;
  const SegmentLayout& layout = view_.layout;
  if (found.offset() < layout.heap_offset() || found.offset() >= layout.heap().end() ||
      found.offset() > layout.mapped_bytes() - EntryHeader::kMaxEntryBytes) {
    throw CorruptSegmentError("a slot points outside the heap");
  }
  const Entry stored = entry(id);
  const Key key{stored.key(), view_.HashKey(stored.key())};
  const std::uint64_t bucket = id / kLanes;
  const std::uint64_t home = bucket - found.displacement();
  const Table table =
      GetSide(bucket) == GetSide(geometry_.table().first_bucket) ? geometry_.table() : next_table_;
  if (found.label() != Slot::MakeLabel(key.hash, found.displacement()) ||
      home != table.first_bucket + table.GetHomeIndex(GetHashCursor(key.hash))) {
    throw CorruptSegmentError("a key's slot does not match its hash");
  }
  if (home != GetHomeBucket(key.hash)) return StoreSlot(id, {});

  // Slots before this one have been checked, and the probe visits them first.
  SlotId first = kNoSlot;
  ProbeSlots(buckets_, home, GetProbeLimit(buckets_[home].control()), key.hash,
             [&](SlotId other, Slot) {
               if (other == id || (other < id && entry(other).key() == key.bytes)) first = other;
               return first != kNoSlot;
             });
  if (first == kNoSlot || slot(first).offset() != found.offset()) {
    throw CorruptSegmentError("a key is beyond its probe limit, or stored twice");
  }
  if (first != id) return StoreSlot(id, {});

  if (stored.header.value_size() > kMaxValueBytes) throw CorruptSegmentError("a value is too long");
  inherit(stored);
  // The daemon may have died between changing a deadline and its slot's flag.
  const Slot repaired = stored.slot().WithLabel(found.label());
  if (repaired != found) StoreSlot(id, repaired);
  UpdateCounts(repaired, +1);
  MarkOccupied(bucket, stored);
}

}  // namespace larder
