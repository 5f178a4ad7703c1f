// The daemon's layout of a kReuse access word.
//
//   bits 29..26  size class; zero until the daemon has recorded the size
//   bits 25..16  cell of the ReuseModel
//   bit  15      used
//   bit  14      whether the stamp is coarse
//   bits 13..0   stamp
//
// Readers write fine stamps: the low bits of the clock. Before one could wrap, AccessRecorder
// replaces it with a coarse one, which holds the high bits.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "proto/segment/access_word.h"

namespace larder {

inline constexpr unsigned kSizeClassShift = 26;
inline constexpr std::uint32_t kMaxSizeClass = 15;
inline constexpr unsigned kCellShift = 16;
inline constexpr std::uint32_t kCells = 1U << 10;
inline constexpr AccessWord kCoarseBit = 1U << 14;
inline constexpr AccessWord kStampMask = kCoarseBit - 1;
inline constexpr unsigned kCoarseShift = 10;
inline constexpr std::uint64_t kFineStampTicks = kCoarseBit / 2;

// A word for an access at `tick`, with no size class, cell or used bit.
constexpr AccessWord MakeReuseWord(std::uint64_t tick, std::uint64_t now) {
  return static_cast<AccessWord>(WordKind::kReuse) << 30 |
         (now - tick < kFineStampTicks ? tick & kStampMask
                                       : kCoarseBit | (tick >> kCoarseShift & kStampMask));
}

constexpr std::uint64_t GetReuseTick(AccessWord word, std::uint64_t now) {
  if ((word & kCoarseBit) == 0) return now - ((now - word) & kStampMask);
  const std::uint64_t middle = (word & kStampMask) << kCoarseShift | 1U << (kCoarseShift - 1);
  // Never young enough to be made fine again.
  return now - std::max((now - middle) & kClockMask, kFineStampTicks);
}

constexpr std::uint32_t GetCell(AccessWord word) { return word >> kCellShift & (kCells - 1); }
constexpr bool IsUsed(AccessWord word) { return (word & kReferencedBit) != 0; }
// Also clears the used bit.
constexpr AccessWord WithCell(AccessWord word, std::uint32_t cell) {
  return (word & ~((kCells - 1) << kCellShift | kReferencedBit)) | cell << kCellShift;
}

// One class for each doubling of what the entry and its slot cost, up to half a megabyte.
constexpr std::uint32_t GetSizeClass(AccessWord word) {
  return word >> kSizeClassShift & kMaxSizeClass;
}
// Proportional to the cost of an entry of `size_class`.
constexpr std::uint64_t GetSizeWeight(std::uint32_t size_class) {
  return std::uint64_t{1} << size_class;
}
constexpr AccessWord WithSizeClass(AccessWord word, std::uint64_t charge) {
  const auto size_class =
      std::min<std::uint32_t>(std::bit_width((charge + 16) / 32), kMaxSizeClass);
  return (word & ~(kMaxSizeClass << kSizeClassShift)) | size_class << kSizeClassShift;
}

}  // namespace larder
