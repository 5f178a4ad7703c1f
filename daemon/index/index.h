#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "daemon/index/entry_allocator.h"
#include "daemon/index/expiry_hints.h"
#include "daemon/memory/page_allocator.h"
#include "proto/segment/scan_cursor.h"

namespace larder {

struct Key {
  std::string_view bytes;
  std::uint64_t hash = 0;
};

// The writer's side of the index that proto/segment/bucket.h and proto/segment/geometry.h lay out.
// After each of its stores, readers and a later daemon both find every key.
//
// A SlotId is valid until the next Erase or RunResizeStep.
class Index {
 public:
  static constexpr std::uint64_t kBytesPerBucket = sizeof(Bucket) + kLanes * sizeof(AccessWord);
  static constexpr std::uint64_t kMinHomes = 64;
  // Buckets after the last home, for its overflow.
  static constexpr std::uint64_t kOverflowBuckets = kMaxDisplacement + 1;
  static constexpr std::uint64_t kMinIndexBytes = (kMinHomes + kOverflowBuckets) * kBytesPerBucket;

  Index(const SegmentFile& segment, PageAllocator& pages);

  // Creates the first table, or recovers the one in the segment and calls `inherit` for each entry.
  // Throws CorruptSegmentError.
  void Open(const std::function<void(const Entry&)>& inherit);

  std::uint64_t size() const { return size_; }
  std::uint64_t size_with_ttl() const { return size_with_ttl_; }
  // The bytes that the index counts against maxmemory.
  std::uint64_t bytes() const {
    return (sides_[0].allocated_end - sides_[0].start + sides_[1].allocated_end - sides_[1].start) *
           kBytesPerBucket;
  }
  // Changes whenever SlotIds may have been invalidated.
  std::uint64_t slot_generation() const { return slot_generation_; }

  const SegmentView& segment() const { return view_; }
  Slot slot(SlotId id) const { return buckets_[id / kLanes].slot(id % kLanes); }
  Entry entry(SlotId id) const { return {view_, slot(id).offset()}; }
  std::atomic<AccessWord>& word(SlotId id) const { return view_.words[id]; }
  std::uint64_t GetHomeBucket(std::uint64_t hash) const {
    return geometry_.GetHomeBucket(GetHashCursor(hash));
  }

  SlotId Find(const Key& key) const {
    const std::uint64_t home = GetHomeBucket(key.hash);
    SlotId found = kNoSlot;
    ProbeSlots(buckets_, home, GetProbeLimit(buckets_[home].control()), key.hash,
               [&](SlotId id, Slot slot) {
                 if (AreBytesEqual(Entry(view_, slot.offset()).key(), key.bytes)) found = id;
                 return found != kNoSlot;
               });
    return found;
  }
  void PrefetchCandidate(std::uint64_t hash) const;

  // kNoSlot if there is no free slot within kMaxDisplacement of the home.
  SlotId Insert(std::uint64_t hash, const Entry& entry, AccessWord word);
  // After these two, the old entry's memory may be reused.
  void Replace(SlotId id, const Entry& entry);
  void Erase(SlotId id);

  // Appends the slots of `scan`'s next range. A full scan visits once each key present throughout.
  void CollectSlots(ScanCursor& scan, std::vector<SlotId>& slots) const;

  // The buckets that may hold slots, in whole ExpiryHints groups, numbered from zero.
  std::uint64_t live_bucket_count() const { return GetLiveRange(0).size + GetLiveRange(1).size; }
  std::uint64_t GetLiveBucket(std::uint64_t index) const {
    const BucketRange first = GetLiveRange(0);
    return index < first.size ? first.start + index : GetLiveRange(1).start + (index - first.size);
  }
  bool IsLive(std::uint64_t bucket) const {
    const BucketRange span = GetLiveRange(GetSide(bucket));
    return bucket - span.start < span.size;
  }
  ExpiryHints& hints() { return hints_; }

  // Starts a resize if the table is overloaded or oversized; none may be in progress. `capacity` is
  // the key count that maxmemory would hold, and `excess_bytes` what eviction has yet to free. The
  // table grows faster towards `expected_keys`.
  void PlanResize(std::uint64_t capacity, std::uint64_t excess_bytes, std::uint64_t expected_keys);
  bool overloaded() const { return size_ > overload_threshold_; }
  bool resizing() const { return next_table_.home_count != 0; }
  bool shrinking() const {
    return resizing() && next_table_.home_count < geometry_.table().home_count;
  }
  // A resize takes a step for each insert, and so ends before either table has filled much.
  bool step_due() const { return step_due_; }
  // Whether the step cannot be deferred. The first step allocates the most, so it may wait for a
  // few more keys, or while there are too few keys for any to exceed kMaxDisplacement.
  bool step_needed() const {
    const std::uint64_t max_deferred_size =
        std::max(overload_threshold_ + std::min(overload_threshold_ / 16, 2 * kOverflowBuckets),
                 std::uint64_t{kMaxDisplacement} * kSlotsPerBucket);
    return step_due() && (geometry_.moved_home_count() != 0 || size_ > max_deferred_size);
  }
  // An upper bound on what the next RunResizeStep adds to bytes().
  std::uint64_t ComputeStepGrowth() const;
  // An upper bound on what `insert_count` inserts add to bytes(). See PlanResize.
  std::uint64_t ComputeMaxGrowth(std::uint64_t insert_count, std::uint64_t expected_keys) const;
  // Moves up to kStepHomes homes. An entry that finds no slot is passed to `drop`, which frees it.
  // False if the host is out of memory.
  bool RunResizeStep(const std::function<void(const Entry&)>& drop);
  // Copies the tables to their offsets in `layout`, which must not overlap the present index, calls
  // `publish_layout`, and releases the originals. SlotIds stay valid if side_bytes is unchanged.
  // False, with nothing changed, if the host is out of memory. Throws std::system_error.
  bool Move(SegmentLayout layout, const std::function<void()>& publish_layout);
  // The smallest SegmentLayout::side_bytes that holds the tables.
  std::uint64_t ComputeRequiredSideBytes() const;

  // The index bytes per key in a table sized for a full cache.
  static double GetBytesPerKey();

 private:
  struct BucketRange {
    std::uint64_t start;
    std::uint64_t size;
  };

  // Relative to the side's first bucket. Buckets in [start, allocated_end) have pages, and those
  // from `end` on are empty.
  struct Side {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::uint64_t allocated_end = 0;
  };

  static constexpr std::uint64_t kStepHomes = 32;

  unsigned GetSide(std::uint64_t bucket) const { return bucket >= side_buckets_ ? 1 : 0; }
  BucketRange GetLiveRange(unsigned side) const {
    return {side * side_buckets_ + sides_[side].start, sides_[side].end - sides_[side].start};
  }
  std::uint64_t GetAllocatedEnd(std::uint64_t bucket) const {
    return GetSide(bucket) * side_buckets_ + sides_[GetSide(bucket)].allocated_end;
  }

  void StoreSlot(SlotId id, Slot slot) {
    buckets_[id / kLanes].lanes[id % kLanes].store(slot.bits, std::memory_order_release);
  }
  void AdvanceVersion(std::uint64_t home, unsigned probe_limit);
  SlotId InsertSlot(std::uint64_t home, std::uint64_t hash, const Entry& entry, AccessWord word);
  void ClearSlot(SlotId id);
  void BackfillSlot(SlotId hole);
  void UpdateCounts(Slot slot, int delta);
  void MarkOccupied(std::uint64_t bucket, const Entry& entry);

  std::uint64_t GetMaxHomes() const;
  // The bucket count that the next table needs once `moved_homes` homes have been moved.
  std::uint64_t ComputeRequiredBuckets(std::uint64_t moved_homes) const;
  std::array<ByteRange, 2> GetByteRanges(std::uint64_t first_bucket,
                                         std::uint64_t bucket_count) const {
    return GetByteRanges(view_.layout, first_bucket, bucket_count);
  }
  std::array<ByteRange, 2> GetByteRanges(SegmentLayout layout, std::uint64_t first_bucket,
                                         std::uint64_t bucket_count) const;
  bool AllocateBuckets(const Table& table, std::uint64_t bucket_count);
  void ReleaseBuckets(const Table& table, std::uint64_t end_bucket);
  void PublishGeometry(Geometry geometry);

  void CreateTable();
  void InheritTables();
  void InheritSlot(SlotId id, const std::function<void(const Entry&)>& inherit);

  const SegmentFile& file_;
  SegmentView view_;
  Bucket* buckets_;
  std::uint64_t side_buckets_;
  PageAllocator& pages_;
  ExpiryHints hints_;
  Geometry geometry_;
  Table next_table_;  // Set before RunResizeStep first publishes it.
  std::array<Side, 2> sides_;
  std::uint64_t size_ = 0;
  std::uint64_t size_with_ttl_ = 0;
  std::uint64_t overload_threshold_ = 0;
  std::uint64_t slot_generation_ = 0;
  bool step_due_ = false;
  std::vector<SlotId> moving_slots_;
};

}  // namespace larder
