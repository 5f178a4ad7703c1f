#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>

#include "daemon/memory/inherited_allocations.h"
#include "daemon/memory/page_allocator.h"

namespace larder {

// A jemalloc arena over the daemon's mapping of the segment. It allocates the lowest offset that
// fits and never accesses the memory, so the caller acquires only the pages that it writes.
//
// Inherited pages are covered by placeholders: allocations that are freed when their pages are. So
// each daemon reuses the offsets of the last, and the heap does not grow with restarts.
class Arena {
 public:
  struct Statistics {
    std::uint64_t allocated = 0;
    std::uint64_t active = 0;
    std::uint64_t metadata = 0;  // In the daemon's private memory.
  };

  // Bypassing the tcache places an allocation in the fullest part of the arena, and lets a free
  // empty its slab at once.
  enum class Cache { kUse, kBypass };

  // From this size on an allocation is aligned to 4 KiB, the unit of pins.
  static constexpr std::uint64_t kLargeBytes = 16 * kKiB;

  // The bytes that an allocation of `size` adds to jemalloc's statistics.
  static std::uint64_t GetSizeClass(std::uint64_t size) {
    if (size > kMaxCachedBytes) return QuerySizeClass(size);
    return kSmallClasses[(size + Slot::kOffsetUnit - 1) / Slot::kOffsetUnit];
  }

  // Rounds the size of `space` down to a size class. Throws std::runtime_error.
  Arena(char* segment, ByteRange space, PageAllocator& pages,
        const InheritedAllocations& inherited);
  ~Arena();

  // Pages from `offset` on are not the heap's, so freeing an allocation there releases none.
  void set_heap_end(std::uint64_t offset);
  // Frees those placeholders in `range` that no longer cover an inherited page.
  void FreePlaceholders(ByteRange range);

  // Zero if the range is exhausted.
  std::uint64_t Allocate(std::uint64_t size, Cache cache);
  void Free(std::uint64_t offset, std::uint64_t size, Cache cache);
  void FlushCache();

  // Whether moving this allocation helps to empty a slab.
  bool IsInSparseSlab(std::uint64_t offset) const;

  Statistics ReadStatistics();

 private:
  struct Jemalloc;

  struct Placeholder {
    std::uint64_t size_class;
    std::uint64_t extent_bytes;  // With jemalloc's padding.
  };

  // A cache of larger classes would retain megabytes.
  static constexpr std::uint64_t kMaxCachedBytes = 4 * kKiB;
  using SmallClasses = std::array<std::uint16_t, kMaxCachedBytes / Slot::kOffsetUnit + 1>;
  static const SmallClasses kSmallClasses;

  static std::uint64_t QuerySizeClass(std::uint64_t size);
  int MakeFlags(std::uint64_t size, Cache cache) const;

  void AllocatePlaceholders();
  void FreeUncached(std::uint64_t offset);

  char* const segment_;
  const InheritedAllocations& inherited_;
  std::map<std::uint64_t, Placeholder> placeholders_;  // By the offset of the extent.
  Statistics placeholder_totals_;
  ByteRange range_;
  std::unique_ptr<Jemalloc> jemalloc_;
  unsigned arena_ = 0;
  unsigned tcache_ = 0;
};

}  // namespace larder
