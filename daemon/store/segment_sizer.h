#pragma once

#include <cstdint>

#include "daemon/memory/page_allocator.h"
#include "daemon/memory/segment_file.h"
#include "daemon/store/keyspace.h"
#include "daemon/store/memory_limiter.h"

namespace larder {

// Keeps the segment's layout in proportion to maxmemory. It also extends the heap when
// fragmentation leaves no free range for an allocation that fits maxmemory.
class SegmentSizer {
 public:
  SegmentSizer(SegmentFile& segment, PageAllocator& pages, Keyspace& keys,
               const MemoryLimiter& limiter);
  SegmentSizer(const SegmentSizer&) = delete;
  SegmentSizer& operator=(const SegmentSizer&) = delete;

  // Throws std::runtime_error, with the layout unchanged, if it cannot grow to suit `maxmemory`.
  void GrowLayout(std::uint64_t maxmemory);
  // GrowLayout, for a configured store that has not allocated yet. It also shrinks a heap that is
  // twice as large as needed, which takes a copy of every entry.
  void FitLayoutAtStart();

 private:
  void ChangeLayout(SegmentLayout layout);
  void ExtendHeap(std::uint64_t end);
  // Moves every entry below `end`. False if a view or a lack of memory keeps one above it.
  bool EvacuateHeap(std::uint64_t end);
  void TrimIdlePages();

  SegmentFile& segment_;
  PageAllocator& pages_;
  Keyspace& keys_;
  const MemoryLimiter& limiter_;
  bool is_evacuating_ = false;
  bool has_logged_failure_ = false;
};

}  // namespace larder
