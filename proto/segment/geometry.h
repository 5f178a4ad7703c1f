// The mapping from hashes to home buckets, encoded in one word so that it changes atomically.
//
// The index has two regions, called sides, one of which holds the table. A hash's home is its upper
// 32 bits scaled to the table's size. Homes therefore preserve hash order, and a resize is one
// pass: it moves the buckets in order to a new table on the other side, releasing their pages.
//
//   resizes (10 bits, the lowest is the side) | next size (13) | size (13) | homes moved (28)
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace larder {

// A position in hash order, from 0 to kHashCursorEnd. It is independent of the table's size.
using HashCursor = std::uint64_t;
inline constexpr HashCursor kHashCursorEnd = HashCursor{1} << 32;

constexpr HashCursor GetHashCursor(std::uint64_t hash) { return hash >> 32; }

struct Table {
  std::uint64_t first_bucket = 0;  // Counted across both sides.
  std::uint64_t home_count = 0;

  std::uint64_t GetHomeIndex(HashCursor cursor) const { return cursor * home_count >> 32; }
  // The first cursor whose home index is at least `index`.
  HashCursor GetFirstCursor(std::uint64_t index) const {
    return ((index << 32) + home_count - 1) / home_count;
  }
};

class Geometry {
 public:
  static constexpr std::uint64_t kMaxHomes = std::uint64_t{255} << 20;

  // Sizes are stored as an 8-bit number and a shift.
  static constexpr std::uint64_t RoundSizeUp(std::uint64_t homes) {
    const std::uint64_t unit = std::uint64_t{1} << ComputeShift(homes);
    return (homes + unit - 1) / unit * unit;
  }

  static constexpr std::uint64_t RoundSizeDown(std::uint64_t homes) {
    return homes >> ComputeShift(homes) << ComputeShift(homes);
  }

  // `side_buckets` is the distance between the two sides.
  Geometry(std::uint64_t word, std::uint64_t side_buckets)
      : word_(word), side_buckets_(side_buckets) {}

  std::uint64_t word() const { return word_; }
  Table table() const { return {side() * side_buckets_, DecodeSize(kSizeShift)}; }
  Table next_table() const { return {(side() ^ 1) * side_buckets_, DecodeSize(kNextShift)}; }
  bool resizing() const { return DecodeSize(kNextShift) != 0; }
  // The keys of this many of table()'s homes are now in next_table().
  std::uint64_t moved_home_count() const { return word_ & kMovedMask; }

  std::uint64_t GetHomeBucket(HashCursor cursor) const {
    const std::uint64_t index = table().GetHomeIndex(cursor);
    if (index < moved_home_count()) [[unlikely]] {
      return next_table().first_bucket + next_table().GetHomeIndex(cursor);
    }
    return table().first_bucket + index;
  }

  // The end of the run of cursors that share the home of `cursor`.
  HashCursor GetHomeEndCursor(HashCursor cursor) const {
    const std::uint64_t index = table().GetHomeIndex(cursor);
    if (index >= moved_home_count()) return table().GetFirstCursor(index + 1);
    return std::min(next_table().GetFirstCursor(next_table().GetHomeIndex(cursor) + 1),
                    table().GetFirstCursor(moved_home_count()));
  }

  Geometry WithNextTable(std::uint64_t homes) const {
    const std::uint64_t shift = ComputeShift(homes);
    return {word_ | (shift << 8 | homes >> shift) << kNextShift, side_buckets_};
  }
  Geometry WithMovedHomes(std::uint64_t homes) const {
    return {(word_ & ~kMovedMask) | homes, side_buckets_};
  }
  // The same tables under a different word, which makes every read in progress retry.
  Geometry WithNewEpoch() const {
    return {word_ + (std::uint64_t{2} << kResizesShift), side_buckets_};
  }
  // The next table becomes the table.
  Geometry WithResizeFinished() const {
    return {((word_ >> kResizesShift) + 1) << kResizesShift | (word_ >> kNextShift & kSizeMask)
                                                                  << kSizeShift,
            side_buckets_};
  }

 private:
  static constexpr unsigned kSizeShift = 28;
  static constexpr unsigned kNextShift = 41;
  static constexpr unsigned kResizesShift = 54;
  static constexpr std::uint64_t kMovedMask = (std::uint64_t{1} << kSizeShift) - 1;
  static constexpr std::uint64_t kSizeMask = (1U << 13) - 1;

  static constexpr std::uint64_t ComputeShift(std::uint64_t homes) {
    return std::bit_width(homes >> 8);
  }
  std::uint64_t side() const { return word_ >> kResizesShift & 1; }
  std::uint64_t DecodeSize(unsigned bit_offset) const {
    return (word_ >> bit_offset & 0xFF) << (word_ >> (bit_offset + 8) & 0x1F);
  }

  std::uint64_t word_;
  std::uint64_t side_buckets_;
};

}  // namespace larder
