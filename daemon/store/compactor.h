#pragma once

#include <cstdint>
#include <vector>

#include "daemon/store/keyspace.h"
#include "daemon/store/memory_limiter.h"

namespace larder {

// Frees pages by relocating entries, in passes over the index. Inherited entries go first, one
// window of addresses a pass, so that their pages are released about as fast as new ones fill.
// After that it empties jemalloc's sparse slabs.
class Compactor {
 public:
  // Moves inherited allocations from `first_offset` on. A body over `max_body_bytes` shares no
  // page, and is never moved.
  Compactor(Keyspace& keys, const MemoryLimiter& limiter, std::uint64_t first_offset = 0,
            std::uint64_t max_body_bytes = kMiB);

  bool is_draining() const { return window_end_ != 0; }
  bool is_mid_pass() const { return cursor_.started(); }
  // The number of home buckets to visit in order to find every movable entry.
  std::uint64_t EstimateHomesPerRound() const;

  // Visits about `home_count` home buckets. True if that ended a pass that could move nothing.
  bool Run(std::uint64_t home_count);

  std::uint64_t relocated_count() const { return relocated_count_; }

 private:
  std::uint64_t GetWindowBytes() const;
  bool ShouldMove(std::uint64_t offset);
  std::uint64_t MoveBatch();
  bool EndPass();

  Keyspace& keys_;
  const MemoryLimiter& limiter_;
  const std::uint64_t first_offset_;
  const std::uint64_t max_body_bytes_;
  ScanCursor cursor_ = ScanCursor::MakeSequential();
  std::uint64_t window_end_ = 0;
  std::uint64_t relocated_count_ = 0;
  bool moved_in_pass_ = false;
  bool failed_in_pass_ = false;
  std::vector<SlotId> batch_;
};

}  // namespace larder
