#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "daemon/memory/arena.h"
#include "daemon/memory/inherited_allocations.h"
#include "daemon/memory/page_allocator.h"

namespace larder {

// The memory of all entries: this daemon's arena, and what it inherited.
class Heap {
 public:
  // Tries to extend the heap to at least `end`, and calls SetEnd if it succeeds.
  using GrowthHandler = std::function<void(std::uint64_t end)>;

  Heap(const SegmentFile& segment, PageAllocator& pages)
      : segment_(segment), pages_(pages), inherited_(segment.view().layout, pages) {}

  // The bytes that an allocation of `size` counts against maxmemory.
  static std::uint64_t ComputeCharge(std::uint64_t size) { return Arena::GetSizeClass(size); }

  // Recovery reports every earlier allocation, and then starts the arena.
  void Inherit(ByteRange allocation);
  void StartArena();

  // No allocation extends past `end`.
  void SetEnd(std::uint64_t end);
  void set_growth_handler(GrowthHandler handler) { growth_handler_ = std::move(handler); }

  // These two return zero if the host is out of memory. After Reserve the caller acquires the
  // pages as it fills them.
  std::uint64_t Allocate(std::uint64_t size, Arena::Cache cache = Arena::Cache::kUse);
  std::uint64_t Reserve(std::uint64_t size, Arena::Cache cache = Arena::Cache::kUse);
  void Free(ByteRange allocation, Arena::Cache cache = Arena::Cache::kUse);

  // Running sums of charges.
  std::uint64_t bytes() const { return arena_bytes_ + inherited_bytes_; }
  std::uint64_t inherited_bytes() const { return inherited_bytes_; }

  // Compares arena_bytes_ with jemalloc's statistics, and adopts jemalloc's value if they differ.
  Arena::Statistics Reconcile();
  std::uint64_t correction_count() const { return correction_count_; }

  Arena& arena() { return *arena_; }
  const InheritedAllocations& inherited() const { return inherited_; }

 private:
  const SegmentFile& segment_;
  PageAllocator& pages_;
  InheritedAllocations inherited_;
  std::optional<Arena> arena_;
  GrowthHandler growth_handler_;
  std::uint64_t end_ = 0;
  std::uint64_t arena_bytes_ = 0;
  std::uint64_t inherited_bytes_ = 0;
  std::uint64_t correction_count_ = 0;
};

}  // namespace larder
