// Readers report reads of sampled keys, from which the daemon estimates the hit ratio at other
// cache sizes. All accesses are relaxed: a lost, stale or corrupt sample affects only the estimate.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "proto/base/limits.h"

namespace larder {

// Whether a key is among the `threshold` / 2^32 that are sampled.
constexpr bool IsSampled(std::uint64_t hash, std::uint32_t threshold) {
  return static_cast<std::uint32_t>(hash) < threshold;
}

// key (32 bits) | how many accesses the daemon had logged (31) | hit
// The count orders the read relative to the writes.
struct ReadSample {
  static constexpr std::uint32_t kPositionMask = (1U << 31) - 1;

  static constexpr std::uint32_t GetKey(std::uint64_t hash) { return hash >> 32; }
  static constexpr ReadSample FromHash(std::uint64_t hash, std::uint32_t position, bool hit) {
    return {std::uint64_t{GetKey(hash)} << 32 | position << 1 | (hit ? 1 : 0)};
  }

  std::uint32_t key() const { return bits >> 32; }
  std::uint32_t position() const { return bits >> 1 & kPositionMask; }
  bool hit() const { return (bits & 1) != 0; }

  std::uint64_t bits;
};

// Overwrites the oldest sample when full. Threads that share a ring may lose samples.
struct SampleRing {
  static constexpr std::uint32_t kSize = 4096;

  void Add(ReadSample sample) {
    const std::uint32_t count = added_count.load(std::memory_order_relaxed);
    // Repeated hits on a hot key would fill the ring, and they hit at any cache size.
    if (sample.hit() &&
        samples[(count - 1) % kSize].load(std::memory_order_relaxed) == sample.bits) {
      return;
    }
    samples[count % kSize].store(sample.bits, std::memory_order_relaxed);
    added_count.store(count + 1, std::memory_order_relaxed);
  }

  alignas(kCacheLine) std::atomic<std::uint32_t> added_count;
  alignas(kCacheLine) std::array<std::atomic<std::uint64_t>, kSize> samples;
};

}  // namespace larder
