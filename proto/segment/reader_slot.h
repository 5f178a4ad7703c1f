#pragma once

#include <atomic>
#include <cstdint>

#include "proto/base/limits.h"

namespace larder {

// One reader thread's counters and hazards. Only that thread stores here, and all accesses are
// relaxed: the daemon uses them for statistics and as hints, never to decide what memory to reuse.
struct alignas(kCacheLine) ReaderSlot {
  std::atomic<std::uint64_t> hits;
  std::atomic<std::uint64_t> misses;

  // Hazards: the ranges that the thread is about to read. Reading a deallocated page allocates a
  // new one, which raises SIGBUS on a full tmpfs, so the daemon keeps these pages allocated.
  std::atomic<std::uint64_t> home_offset;  // Zero between lookups, which invalidates the rest.
  std::atomic<std::uint64_t> entry_offset;
  std::atomic<std::uint64_t> body_offset;
  std::atomic<std::uint64_t> body_size;
};

}  // namespace larder
