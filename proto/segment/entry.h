// One key and its value. Once published, only the deadline changes.
//
//    0  u64  deadline (44 bits, 0 for none) | write stamp (20 bits)
//    8  u32  flags (3 bits) | tail size (13 bits) | key size (16 bits)
//   12  u32  body size   (these three only with kHasBody)
//   16  u64  body offset
//   24  u64  body serial
//       key, then tail
//       u32  grace       (only with kHasGrace) how many ms the entry is kept past its deadline
//
// The value is the body, which is an allocation of its own, followed by the tail. Splitting it
// lets the body fill an allocator size class exactly.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "proto/base/hash.h"
#include "proto/base/limits.h"

namespace larder {

// Milliseconds of cache time, which is elapsed time since boot. The entry expires at that time.
using Deadline = std::int64_t;
inline constexpr Deadline kNoDeadline = 0;
inline constexpr Deadline kMaxDeadline = (Deadline{1} << 44) - 1;

constexpr bool HasPassed(Deadline deadline, std::int64_t now_ms) {
  return deadline != kNoDeadline && deadline <= now_ms;
}

// `ttl_ms` is positive.
constexpr Deadline ComputeDeadlineAfter(std::int64_t now_ms, std::int64_t ttl_ms) {
  return now_ms + std::min(ttl_ms, kMaxDeadline - now_ms);
}

struct Body {
  std::uint64_t offset = 0;
  std::uint64_t serial = 0;  // Unique, so it distinguishes this body from a later one at `offset`.
  std::uint32_t size = 0;
};

// A private copy of an entry's header.
struct EntryHeader {
  static constexpr std::uint32_t kShortBytes = 12;
  static constexpr std::uint32_t kLongBytes = 32;
  static constexpr std::uint32_t kMaxTailBytes = (1U << 13) - 1;
  static constexpr std::uint32_t kGraceBytes = 4;
  static constexpr std::uint32_t kMaxEntryBytes =
      kLongBytes + kMaxKeyBytes + kMaxTailBytes + kGraceBytes;
  static constexpr std::uint32_t kStampMask = (1U << 20) - 1;

  Deadline deadline = kNoDeadline;
  std::uint32_t stamp = 0;
  std::uint32_t key_size = 0;
  std::uint32_t tail_size = 0;
  std::uint32_t grace_size = 0;  // Zero or kGraceBytes.
  Body body;
  bool mirrored = false;  // A copy of an upstream key. See proto/segment/mirror.h.

  std::uint32_t key_offset() const { return body.size != 0 ? kLongBytes : kShortBytes; }
  std::uint32_t grace_offset() const { return key_offset() + key_size + tail_size; }
  std::uint32_t entry_size() const { return grace_offset() + grace_size; }
  std::size_t value_size() const { return std::size_t{body.size} + tail_size; }

  static EntryHeader Load(const char* entry) {
    // Relaxed: the deadline is independent, and the acquire load of the slot ordered the rest.
    const std::uint64_t state =
        reinterpret_cast<const std::atomic<std::uint64_t>*>(entry)->load(std::memory_order_relaxed);
    std::uint32_t descriptor = 0;
    std::memcpy(&descriptor, entry + 8, sizeof descriptor);
    EntryHeader header{static_cast<Deadline>(state >> 20),
                       static_cast<std::uint32_t>(state & kStampMask), descriptor & 0xFFFF,
                       descriptor >> 16 & kMaxTailBytes, (descriptor & kHasGrace) >> kGraceShift};
    header.mirrored = (descriptor & kMirrored) != 0;
    if ((descriptor & kHasBody) != 0) {
      std::memcpy(&header.body.size, entry + 12, sizeof header.body.size);
      std::memcpy(&header.body.offset, entry + 16, sizeof header.body.offset);
      std::memcpy(&header.body.serial, entry + 24, sizeof header.body.serial);
    }
    return header;
  }

  // Zero if `entry`, whose header this is, has no grace period.
  std::uint32_t LoadGraceMs(const char* entry) const {
    std::uint32_t grace_ms = 0;
    if (grace_size != 0) std::memcpy(&grace_ms, entry + grace_offset(), sizeof grace_ms);
    return grace_ms;
  }

  // Safe with concurrent readers.
  void StoreDeadline(char* entry) const {
    reinterpret_cast<std::atomic<std::uint64_t>*>(entry)->store(
        static_cast<std::uint64_t>(deadline) << 20 | stamp, std::memory_order_relaxed);
  }

  // Only before the entry is published.
  void Store(char* entry) const {
    StoreDeadline(entry);
    const std::uint32_t descriptor = (body.size != 0 ? kHasBody : 0) | (mirrored ? kMirrored : 0) |
                                     grace_size << kGraceShift | tail_size << 16 | key_size;
    std::memcpy(entry + 8, &descriptor, sizeof descriptor);
    if (body.size == 0) return;
    std::memcpy(entry + 12, &body.size, sizeof body.size);
    std::memcpy(entry + 16, &body.offset, sizeof body.offset);
    std::memcpy(entry + 24, &body.serial, sizeof body.serial);
  }

 private:
  static constexpr std::uint32_t kHasBody = 1U << 29;
  static constexpr std::uint32_t kMirrored = 1U << 31;
  static constexpr std::uint32_t kGraceShift = 28;
  static constexpr std::uint32_t kHasGrace = kGraceBytes << kGraceShift;
};

// The compare-and-swap token. `stamp` wraps after 2^20 writes, so the value is hashed too: a stale
// token can match only an identical value.
inline std::uint64_t ComputeCasToken(std::string_view body, std::string_view tail,
                                     std::uint32_t stamp) {
  return HashBytes(tail, HashBytes(body, stamp));
}

}  // namespace larder
