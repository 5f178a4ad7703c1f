#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "daemon/memory/heap.h"
#include "proto/segment/entry.h"
#include "proto/segment/pins.h"

namespace larder {

// Tracks the bodies that are large enough for a view to pin. A body that is pinned when its entry
// is freed is retained: it stays allocated, and counts against maxmemory, until it is unpinned.
class PinnedBodies {
 public:
  // Blocks new pins on a linked body, so that freeing it is guaranteed to release its memory. A
  // concurrent reader must copy instead, so use it only when maxmemory depends on that release.
  class PinBlocker {
   public:
    explicit PinBlocker(PinnedBodies& bodies) : bodies_(bodies) {}
    PinBlocker(const PinBlocker&) = delete;
    PinBlocker& operator=(const PinBlocker&) = delete;
    ~PinBlocker() {
      if (is_blocking_) [[unlikely]] {
        UnblockPins();
      }
    }

    // Call at most once, and only on the innermost PinBlocker. False if `body` is already pinned.
    bool BlockPins(ByteRange body) {
      return body.size <= kMaxUnpinnableBytes || BlockLargeBodyPins(body);
    }

   private:
    bool BlockLargeBodyPins(ByteRange body);
    void UnblockPins();

    PinnedBodies& bodies_;
    bool is_blocking_ = false;
  };

  PinnedBodies(const SegmentFile& segment, Heap& heap) : segment_(segment), heap_(heap) {}

  // Recovers the bodies that an earlier daemon retained. Call after the heap inherits all entries.
  void Inherit();

  // `delta` is +1 when an entry enters the index, and -1 when it leaves.
  void UpdateCounts(const EntryHeader& header, int delta) {
    if (header.body.size > kMaxUnpinnableBytes) [[unlikely]] {
      UpdateLargeBodyCounts(header, delta);
    }
  }

  // Makes a system call if `body` is large. A false result is stable only for an unlinked body.
  bool IsPinned(ByteRange body) const {
    return body.size > kMaxUnpinnableBytes && larder::IsPinned(segment_.fd(), body);
  }

  // Moving a pinned body would free nothing, and moving a blocked one would bypass its PinBlocker.
  bool IsImmovable(ByteRange body) const;

  // Frees or retains an unlinked body of any size.
  void Free(ByteRange body, Arena::Cache cache);

  // Frees those of the next `count` retained bodies that are no longer pinned. True if any was.
  bool FreeUnpinned(std::size_t count);
  // One background batch of FreeUnpinned. True if work remains.
  bool RunMaintenanceBatch(std::int64_t now_ms);

  // Whether at most `max_bytes` of evictable bodies are pinned, ignoring `excluded_offset`.
  bool IsPinnedTotalAtMost(std::uint64_t max_bytes, bool with_ttl_only,
                           std::uint64_t excluded_offset);

  // Sums of Heap::ComputeCharge.
  std::uint64_t linked_bytes() const { return linked_bytes_; }
  std::uint64_t retained_bytes() const { return retained_bytes_; }

 private:
  struct LinkedBody {
    std::uint32_t size;
    bool has_ttl;
  };

  void UpdateLargeBodyCounts(const EntryHeader& header, int delta);
  void Retain(ByteRange body);

  const SegmentFile& segment_;
  Heap& heap_;
  std::map<std::uint64_t, LinkedBody> linked_;  // By offset.
  std::uint64_t linked_bytes_ = 0;
  std::uint64_t last_unpinned_ = 0;  // Searches start here, to skip long-lived pins.
  std::deque<ByteRange> retained_;   // Least recently checked first.
  std::uint64_t retained_bytes_ = 0;
  std::vector<ByteRange> blocked_;  // The innermost last.
  std::size_t remaining_in_round_ = 0;
  std::int64_t next_round_ms_ = 0;
};

// The pinned bytes of linked and retained bodies. Does not require the store's lock.
std::uint64_t MeasurePinnedBytes(const SegmentFile& segment);

}  // namespace larder
