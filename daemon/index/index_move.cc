// Moves the index to its offset in a new layout. The store of the layout is the commit point: until
// then readers and a later daemon use the original, and afterwards the identical copy.
#include <algorithm>
#include <cstring>

#include "daemon/index/index.h"
#include "proto/base/fault_point.h"

namespace larder {

std::uint64_t Index::ComputeRequiredSideBytes() const {
  return RoundUp(
      (std::max(geometry_.table().home_count, next_table_.home_count) + kOverflowBuckets) *
          sizeof(Bucket),
      kHugePage);
}

bool Index::Move(SegmentLayout layout, const std::function<void()>& publish_layout) {
  const SegmentLayout old_layout = view_.layout;
  // The buckets and the access words of side 0, then those of side 1.
  const auto list_ranges = [this](SegmentLayout target) {
    std::vector<ByteRange> ranges;
    for (unsigned side = 0; side < 2; ++side) {
      ranges.append_range(GetByteRanges(target, side * target.side_buckets() + sides_[side].start,
                                        sides_[side].allocated_end - sides_[side].start));
    }
    std::erase_if(ranges, [](ByteRange range) { return range.size == 0; });
    return ranges;
  };
  const auto acquire_pages = [&](SegmentLayout target) {
    return std::ranges::all_of(list_ranges(target),
                               [&](ByteRange range) { return pages_.Acquire(range); });
  };
  // The two layouts can share pages of access words. Those are idle only until the next line.
  const auto release_pages = [&](SegmentLayout released, SegmentLayout kept) {
    for (const ByteRange range : list_ranges(released)) {
      const std::uint64_t start = range.offset / pages_.page_size() * pages_.page_size();
      pages_.Release({start, RoundUp(range.end(), pages_.page_size()) - start});
    }
    acquire_pages(kept);
  };

  ExpiryHints hints(2 * layout.side_buckets());
  if (!acquire_pages(layout)) {
    release_pages(layout, old_layout);
    return false;
  }
  SegmentView new_view = view_;
  new_view.SetLayout(layout);
  for (unsigned side = 0; side < 2; ++side) {
    const std::uint64_t from = side * side_buckets_ + sides_[side].start;
    const std::uint64_t to = side * new_view.side_buckets + sides_[side].start;
    const std::uint64_t count = sides_[side].allocated_end - sides_[side].start;
    std::memcpy(static_cast<void*>(new_view.buckets() + to), buckets_ + from,
                count * sizeof(Bucket));
    // An access that a reader records meanwhile may be lost or misattributed, as in a resize.
    std::memmove(static_cast<void*>(&word(to * kLanes)), &word(from * kLanes),
                 count * kLanes * sizeof(AccessWord));
    hints.CopyFrom(hints_, from, to, count);
  }
  HitFaultPoint("layout.copied");
  publish_layout();
  HitFaultPoint("layout.published");

  if (new_view.side_buckets != side_buckets_) ++slot_generation_;
  next_table_.first_bucket = GetSide(next_table_.first_bucket) * new_view.side_buckets;
  view_ = new_view;
  buckets_ = new_view.buckets();
  side_buckets_ = new_view.side_buckets;
  hints_ = std::move(hints);
  PublishGeometry(view_.geometry().WithNewEpoch());
  release_pages(old_layout, layout);
  return true;
}

}  // namespace larder
