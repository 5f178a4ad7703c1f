#include "daemon/store/segment_sizer.h"

#include "daemon/log/log.h"
#include "daemon/memory/sizing.h"
#include "daemon/store/compactor.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder {
namespace {

constexpr std::uint64_t kHomesPerRelocationBatch = 1024;

}  // namespace

SegmentSizer::SegmentSizer(SegmentFile& segment, PageAllocator& pages, Keyspace& keys,
                           const MemoryLimiter& limiter)
    : segment_(segment), pages_(pages), keys_(keys), limiter_(limiter) {
  keys_.heap().set_growth_handler([this](std::uint64_t end) { ExtendHeap(end); });
}

void SegmentSizer::ChangeLayout(SegmentLayout layout) {
  if (layout == segment_.view().layout) return;
  segment_.Extend(layout);
  pages_.Extend(layout);
  if (!keys_.index().Move(layout, [&] { segment_.PublishLayout(layout); })) {
    throw std::runtime_error(FormatText(
        "/dev/shm has no space for a second copy of the index ({}) while the segment is resized; "
        "free or enlarge it (in Docker, --shm-size)",
        FormatSize(keys_.index().bytes())));
  }
  keys_.heap().SetEnd(layout.heap().end());
}

void SegmentSizer::GrowLayout(std::uint64_t maxmemory) {
  ChangeLayout(ComputeGrownLayout(segment_.view().layout, maxmemory));
}

void SegmentSizer::ExtendHeap(std::uint64_t end) {
  if (is_evacuating_) return;
  const SegmentLayout current = segment_.view().layout;
  try {
    // side_bytes stays, because the caller holds SlotIds.
    ChangeLayout(
        {std::max(current.mapped_bytes(), RoundUp(end + end / 4, kHugePage)), current.side_bytes});
    has_logged_failure_ = false;
  } catch (const std::runtime_error& error) {
    if (!std::exchange(has_logged_failure_, true)) {
      LogError("cannot extend the fragmented heap: {}", error.what());
    }
  }
}

void SegmentSizer::FitLayoutAtStart() {
  GrowLayout(limiter_.maxmemory());
  // Readers of layout version 1 must not find the old copy of their first bucket.
  TrimIdlePages();

  const SegmentLayout current = segment_.view().layout;
  SegmentLayout target = ComputeLayout(std::max(limiter_.maxmemory(), limiter_.used_bytes()));
  target.side_bytes = std::max(target.side_bytes, keys_.index().ComputeRequiredSideBytes());
  if (std::max(target.file_bytes(), 2 * target.index_offset) > current.index_offset) return;
  try {
    if (!EvacuateHeap(target.index_offset)) {
      throw std::runtime_error("a view holds a value, or /dev/shm is full");
    }
    ChangeLayout(target);
  } catch (const std::runtime_error& error) {
    LogWarning("clients will map {} instead of {} until the next start: {}",
               FormatSize(current.mapped_bytes()), FormatSize(target.mapped_bytes()), error.what());
  }
  TrimIdlePages();
}

bool SegmentSizer::EvacuateHeap(std::uint64_t end) {
  Heap& heap = keys_.heap();
  const std::uint64_t old_end = segment_.view().layout.heap().end();
  const ByteRange vacated{end, old_end - end};
  if (IsPinned(segment_.fd(), vacated)) return false;
  is_evacuating_ = true;
  heap.SetEnd(end);
  // Lower allocations cannot reach `end`, so a start that was killed here is not repeated in full.
  const std::uint64_t first_offset = end - std::min<std::uint64_t>(end, kMaxValueBytes);
  Compactor compactor(keys_, limiter_, first_offset, kMaxValueBytes);
  while (heap.inherited().FindUsedPage(vacated) && compactor.is_draining()) {
    bool is_stuck = false;
    do {
      is_stuck = compactor.Run(kHomesPerRelocationBatch);
    } while (compactor.is_mid_pass());
    TrimIdlePages();
    if (is_stuck) break;
  }
  heap.SetEnd(old_end);
  is_evacuating_ = false;
  return !heap.inherited().FindUsedPage(vacated);
}

void SegmentSizer::TrimIdlePages() {
  while (pages_.Trim(0)) {
  }
}

}  // namespace larder
