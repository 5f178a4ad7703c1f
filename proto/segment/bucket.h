// The index is an array of buckets, each one cache line: a control word and seven slots.
//
// A key's hash selects its home bucket. If that is full, the key is stored in a later bucket. The
// home's control word holds the probe limit, which is the largest displacement of its keys, and a
// version, which increases before any of its slots is moved or has its entry's memory reused.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

#include "proto/base/limits.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace larder {

// A library fallback lock would not be shared between processes.
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

inline constexpr unsigned kLanes = 8;  // Lane 0 is the control word.
inline constexpr unsigned kSlotsPerBucket = kLanes - 1;
inline constexpr unsigned kMaxDisplacement = 255;

// bucket * kLanes + lane. It also indexes the slot's access word.
using SlotId = std::uint64_t;
inline constexpr SlotId kNoSlot = 0;

// version (56 bits) | probe limit (8 bits)
constexpr unsigned GetProbeLimit(std::uint64_t control) { return control & kMaxDisplacement; }
constexpr std::uint64_t GetBucketVersion(std::uint64_t control) { return control >> 8; }
constexpr std::uint64_t MakeControlWord(std::uint64_t version, unsigned probe_limit) {
  return version << 8 | probe_limit;
}

// tag (16 bits) | displacement from home (8) | has TTL | has body | entry offset / 16 (38)
// Zero is an empty slot.
struct Slot {
  static constexpr std::uint64_t kHasTtl = std::uint64_t{1} << 39;
  static constexpr std::uint64_t kHasBody = std::uint64_t{1} << 38;
  static constexpr std::uint64_t kOffsetMask = kHasBody - 1;
  static constexpr std::uint64_t kOffsetUnit = 16;
  static constexpr unsigned kLabelShift = 40;

  // Tag and displacement together. The tag is never zero, so no label matches an empty slot.
  static constexpr std::uint32_t MakeLabel(std::uint64_t hash, unsigned displacement) {
    return ((hash & 0xFFFF) | 1) << 8 | displacement;
  }
  static constexpr Slot FromOffset(std::uint64_t offset, bool has_ttl, bool has_body) {
    return {offset / kOffsetUnit | (has_ttl ? kHasTtl : 0) | (has_body ? kHasBody : 0)};
  }

  explicit operator bool() const { return bits != 0; }
  bool operator==(const Slot&) const = default;
  std::uint32_t label() const { return bits >> kLabelShift; }
  unsigned displacement() const { return label() & kMaxDisplacement; }
  bool has_ttl() const { return (bits & kHasTtl) != 0; }
  bool has_body() const { return (bits & kHasBody) != 0; }
  std::uint64_t offset() const { return (bits & kOffsetMask) * kOffsetUnit; }
  Slot WithLabel(std::uint32_t label) const {
    return {(bits & ((std::uint64_t{1} << kLabelShift) - 1)) | std::uint64_t{label} << kLabelShift};
  }

  std::uint64_t bits = 0;
};

struct alignas(kCacheLine) Bucket {
  // Only the daemon stores here, always with release. That pairs with these acquire loads: a reader
  // that sees a slot sees its entry, and one that sees a version sees every earlier slot store.
  std::array<std::atomic<std::uint64_t>, kLanes> lanes;

  std::uint64_t control() const { return lanes[0].load(std::memory_order_acquire); }
  Slot slot(unsigned lane) const { return {lanes[lane].load(std::memory_order_acquire)}; }

  // A bit mask of the lanes whose slot has `label`. Label 0 matches empty slots.
  unsigned MatchLanes(std::uint32_t label) const {
#if defined(__x86_64__)
    // x86 reads each aligned 32-bit half atomically, and the label lies within one.
    const auto* quarters = reinterpret_cast<const float*>(this);
    const __m128i target_label = _mm_set1_epi32(static_cast<int>(label));
    const auto match = [&](const float* half) {
      const __m128 upper = _mm_shuffle_ps(_mm_load_ps(half), _mm_load_ps(half + 4), 0xDD);
      const __m128i labels = _mm_srli_epi32(_mm_castps_si128(upper), Slot::kLabelShift - 32);
      return _mm_movemask_ps(_mm_castsi128_ps(_mm_cmpeq_epi32(labels, target_label)));
    };
    return static_cast<unsigned>(match(quarters) | match(quarters + 8) << 4) & ~1U;
#else
    unsigned mask = 0;
    for (unsigned lane = 1; lane < kLanes; ++lane) {
      mask |= unsigned{Slot{lanes[lane].load(std::memory_order_relaxed)}.label() == label} << lane;
    }
    return mask;
#endif
  }
};
static_assert(sizeof(Bucket) == kCacheLine);

// Calls `visit(SlotId, Slot)` for each slot whose label matches `hash`, until it returns true.
template <typename Visit>
[[gnu::always_inline]] inline bool ProbeSlots(const Bucket* buckets, std::uint64_t home,
                                              unsigned probe_limit, std::uint64_t hash,
                                              Visit&& visit) {
  for (unsigned displacement = 0; displacement <= probe_limit; ++displacement) {
    const Bucket& bucket = buckets[home + displacement];
    const std::uint32_t label = Slot::MakeLabel(hash, displacement);
    for (unsigned lanes = bucket.MatchLanes(label); lanes != 0; lanes &= lanes - 1) {
      const unsigned lane = std::countr_zero(lanes);
      const Slot slot = bucket.slot(lane);
      if (slot.label() == label && visit((home + displacement) * kLanes + lane, slot)) return true;
    }
  }
  return false;
}

// Calls `visit(SlotId, Slot)` for every slot whose home is `home`.
template <typename Visit>
void ForEachHomeSlot(const Bucket* buckets, std::uint64_t home, unsigned probe_limit,
                     Visit&& visit) {
  for (unsigned displacement = 0; displacement <= probe_limit; ++displacement) {
    for (unsigned lane = 1; lane < kLanes; ++lane) {
      const Slot slot = buckets[home + displacement].slot(lane);
      if (slot && slot.displacement() == displacement) {
        visit((home + displacement) * kLanes + lane, slot);
      }
    }
  }
}

}  // namespace larder
