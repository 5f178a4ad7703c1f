// The segment's layout and the daemon's address space, as functions of maxmemory.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <cstdint>
#include <thread>

#include "proto/segment/segment.h"

namespace larder {

// Heap offsets that do not depend on maxmemory: the header, and a slab of each size class.
inline constexpr std::uint64_t kFixedHeapBytes = SegmentLayout::kHeapOffset + 16 * kMiB;

// Upper bounds on ComputeLayout, in tenths of maxmemory, to which kFixedLayoutBytes is added.
inline constexpr std::uint64_t kFileTenths = 27;
inline constexpr std::uint64_t kAddressSpaceTenths = 30;  // The file and the access words.
inline constexpr std::uint64_t kFixedLayoutBytes = kFixedHeapBytes + 14 * kMiB;

// The heap has 50% of spare offsets for fragmentation. Each side holds the table of a cache that is
// full of the smallest entries, which is 35% of maxmemory.
inline SegmentLayout ComputeLayout(std::uint64_t maxmemory) {
  constexpr std::uint64_t kMaxSideBytes = (Geometry::kMaxHomes + kMiB) * sizeof(Bucket);
  const std::uint64_t bytes = std::min(maxmemory, kMaxSegmentBytes);
  return {std::min(RoundUp(kFixedHeapBytes + bytes + bytes / 2, kHugePage), kMaxSegmentBytes),
          std::min(RoundUp(bytes / 8 * 3 + 64 * kKiB, kHugePage), kMaxSideBytes)};
}

// `current` if it suffices for `maxmemory`. Otherwise the index moves past its present end, and is
// sized for the heap that results, so that many small increases of maxmemory need few moves.
inline SegmentLayout ComputeGrownLayout(SegmentLayout current, std::uint64_t maxmemory) {
  const SegmentLayout minimum = ComputeLayout(maxmemory);
  if (current.index_offset >= minimum.index_offset && current.side_bytes >= minimum.side_bytes) {
    return current;
  }
  const std::uint64_t index_offset = std::max(minimum.index_offset, current.mapped_bytes());
  const std::uint64_t capacity = std::min((index_offset - kFixedHeapBytes) / 3 * 2, 2 * maxmemory);
  return {index_offset,
          std::max({current.side_bytes, minimum.side_bytes, ComputeLayout(capacity).side_bytes})};
}

// The address space that the daemon needs besides its segment: libraries, the estimator's model
// caches, and a stack and a malloc arena for each thread. gRPC starts up to 16 threads by CPU
// count.
inline std::uint64_t EstimatePrivateAddressSpace() {
  pthread_attr_t attributes;
  std::size_t stack_bytes = 0;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_getstacksize(&attributes, &stack_bytes);
  ::pthread_attr_destroy(&attributes);
  const std::uint64_t thread_count = 20 + std::min(std::thread::hardware_concurrency(), 16U);
  return 192 * kMiB + thread_count * (stack_bytes + 4 * kMiB);
}

}  // namespace larder
