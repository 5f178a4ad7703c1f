#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "proto/segment/geometry.h"

namespace larder {

// A resumable scan that covers every hash exactly once, even across index resizes.
//
// It visits stripes of a few homes in bit-reversed order, so the visited keys are always uniformly
// distributed. Deleting or reloading keys in hash order would overload one part of the table.
class ScanCursor {
 public:
  // Hashes that share a home. That home may hold keys from outside the range as well.
  struct Range {
    HashCursor begin;
    HashCursor end;

    bool Contains(std::uint64_t hash) const { return GetHashCursor(hash) - begin < end - begin; }
  };

  // Any number is a valid token. Zero is the start.
  explicit ScanCursor(std::uint64_t token = 0)
      : progress_(token % kHashCursorEnd), stripe_bits_(std::min<std::uint64_t>(token >> 32, 32)) {}
  // Scans in hash order, which is faster. Only for a scan that neither deletes nor exports keys.
  static ScanCursor MakeSequential() { return ScanCursor(std::uint64_t{32} << 32); }

  // Resumes this scan when passed to the constructor; zero once it is done. Below 2^38.
  std::uint64_t token() const { return done() ? 0 : stripe_bits_ << 32 | progress_; }
  bool started() const { return progress_ != 0; }
  bool done() const { return progress_ >= kHashCursorEnd; }

  // Where the next range begins.
  HashCursor cursor() const {
    HashCursor stripe = 0;
    for (std::uint64_t bits = progress_ >> stripe_bits_; bits != 0; bits &= bits - 1) {
      stripe |= kHashCursorEnd >> (std::countr_zero(bits) + 1);
    }
    return stripe | (progress_ & GetStripeMask());
  }

  // Moves past the next range, and returns it.
  Range Advance(const Geometry& geometry) {
    if (stripe_bits_ == 0 && !started()) {
      stripe_bits_ = 32 - std::bit_width(geometry.table().home_count / kHomesPerStripe);
    }
    const HashCursor begin = cursor();
    const HashCursor end =
        std::min(geometry.GetHomeEndCursor(begin), (begin | GetStripeMask()) + 1);
    progress_ += end - begin;
    return {begin, end};
  }

 private:
  static constexpr std::uint64_t kHomesPerStripe = 16;

  std::uint64_t GetStripeMask() const { return (std::uint64_t{1} << stripe_bits_) - 1; }

  std::uint64_t progress_;
  std::uint64_t stripe_bits_;  // Chosen by the first Advance.
};

}  // namespace larder
