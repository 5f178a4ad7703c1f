#pragma once

#include <cstdint>

#include "daemon/memory/page_allocator.h"
#include "daemon/store/compactor.h"
#include "daemon/store/memory_limiter.h"

namespace larder {

// Keeps resident memory within 1.1 x maxmemory + 8 MiB, which a limit on allocated bytes alone does
// not. Compaction runs in the background. If it falls behind, writes assist in proportion to the
// pages that they allocate, so that none waits for a whole pass.
class ResidentMemoryLimiter {
 public:
  ResidentMemoryLimiter(const SegmentFile& segment, PageAllocator& pages, Keyspace& keys,
                        MemoryLimiter& limiter);

  // Call after maxmemory changes.
  void Configure();

  // Call before allocating `bytes`. It may relocate entries, but leaves them in their slots.
  void PrepareAllocation(std::uint64_t bytes) {
    if (pages_.used_bytes() + bytes > assist_threshold_) [[unlikely]] {
      AssistCompaction(bytes);
    }
  }

  // Call when an allocation within maxmemory fails. Limits the cache to 15/16 of its current size
  // until /dev/shm has free space.
  void HandleHostMemoryFull();

  // Call about once a second.
  void CheckHostMemory();
  // Runs one batch of background work. True if more remains.
  bool Maintain();

  std::uint64_t relocated_count() const { return compactor_.relocated_count(); }

 private:
  std::uint64_t GetFragmentedBytes() const;
  // False once a whole pass could move nothing.
  bool Compact(std::uint64_t home_count);
  void AssistCompaction(std::uint64_t bytes);

  const SegmentFile& segment_;
  PageAllocator& pages_;
  Keyspace& keys_;
  MemoryLimiter& limiter_;
  Compactor compactor_;
  std::uint64_t base_bytes_;  // The cache size that the thresholds are computed from.
  // In bytes of pages in use.
  std::uint64_t assist_threshold_ = 0;
  std::uint64_t stall_threshold_ = 0;
  std::uint64_t page_bytes_at_last_assist_ = 0;
  // The fragmentation left by the last pass that moved nothing.
  std::uint64_t unreclaimable_bytes_ = 0;
  bool lowered_limit_since_check_ = false;
  bool has_untracked_pages_ = false;
};

}  // namespace larder
