// The eviction history of one entry, in memory that every client may write.
//
//   bits 31..30  kind, so that a policy switch never misreads older words
//   kClock       bits 23..0: the clock at the last access
//   kFrequency   bits 23..8: the minute of the last access; bits 7..0: a logarithmic counter
//   kReuse       bits 29..16: policy state, which readers preserve; bit 15: referenced since
//                the daemon's last scan; bits 14..0: the clock at the last access, truncated
//
// A word may hold any value, and all accesses are relaxed: a lost update or a corrupt word affects
// only the eviction order.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "proto/base/random.h"

namespace larder {

using AccessWord = std::uint32_t;

enum class WordKind : std::uint8_t { kEmpty, kClock, kFrequency, kReuse };

inline constexpr std::uint32_t kClockMask = (1U << 24) - 1;
inline constexpr std::uint32_t kInitialFrequency = 5;
inline constexpr std::uint32_t kMaxFrequency = 255;

inline constexpr AccessWord kReuseStateMask = 0x3FFF'0000;
inline constexpr AccessWord kReferencedBit = 1U << 15;

constexpr WordKind GetWordKind(AccessWord word) { return static_cast<WordKind>(word >> 30); }

constexpr AccessWord MakeClockWord(std::uint64_t tick) {
  return static_cast<AccessWord>(WordKind::kClock) << 30 | (tick & kClockMask);
}

constexpr AccessWord MakeFrequencyWord(std::uint64_t minute, std::uint32_t counter) {
  return static_cast<AccessWord>(WordKind::kFrequency) << 30 | (minute & 0xFFFF) << 8 | counter;
}

constexpr std::uint32_t ComputeElapsedMinutes(AccessWord earlier, AccessWord later) {
  return ((later >> 8) - (earlier >> 8)) & 0xFFFF;
}

// The counter after decay. `now` is a kFrequency word of the current minute.
constexpr std::uint32_t ComputeDecayedFrequency(AccessWord word, AccessWord now,
                                                std::uint32_t decay_minutes) {
  if (GetWordKind(word) != WordKind::kFrequency) return kInitialFrequency;
  const std::uint32_t counter = word & kMaxFrequency;
  const std::uint32_t elapsed = ComputeElapsedMinutes(word, now);
  if (elapsed == 0 || decay_minutes == 0) return counter;
  return counter - std::min(counter, elapsed / decay_minutes);
}

// The parameters by which an access updates a word. Only the daemon writes them.
struct AccessWordParameters {
  // The current clock, the current minute with a zero counter, or a referenced kReuse word with
  // zero state. If its kind is kEmpty, accesses are not recorded.
  std::atomic<AccessWord> current_word;
  std::atomic<std::uint32_t> lfu_log_factor;
  std::atomic<std::uint32_t> lfu_decay_minutes;

  AccessWord ComputeWordAfterAccess(AccessWord word, FastRandom& random) const {
    const AccessWord stamp = current_word.load(std::memory_order_relaxed);
    if (GetWordKind(stamp) == WordKind::kClock) [[likely]] {
      return stamp;
    }
    if (GetWordKind(stamp) == WordKind::kReuse) {
      return stamp | (GetWordKind(word) == WordKind::kReuse ? word & kReuseStateMask : 0);
    }
    if (GetWordKind(stamp) != WordKind::kFrequency) return word;
    const std::uint32_t counter =
        ComputeDecayedFrequency(word, stamp, lfu_decay_minutes.load(std::memory_order_relaxed));
    const std::uint64_t inverse_probability =
        std::uint64_t{counter - std::min(counter, kInitialFrequency)} *
            lfu_log_factor.load(std::memory_order_relaxed) +
        1;
    const bool should_increment =
        (static_cast<__uint128_t>(random.Next()) * inverse_probability >> 32) == 0;
    return stamp | std::min(counter + (should_increment ? 1 : 0), kMaxFrequency);
  }

  // Stores only on a change, so that a hot key's cache line stays shared between its readers.
  void RecordAccess(std::atomic<AccessWord>& word, FastRandom& random) const {
    const AccessWord before = word.load(std::memory_order_relaxed);
    const AccessWord after = ComputeWordAfterAccess(before, random);
    if (after != before) word.store(after, std::memory_order_relaxed);
  }
};

}  // namespace larder
