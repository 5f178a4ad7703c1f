#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>

namespace larder::bench {

// Counts of nanosecond durations, to within 1%. It holds no pointer, so processes can share it.
class Histogram {
 public:
  void Add(std::uint64_t duration) {
    const int shift = std::max(0, static_cast<int>(std::bit_width(duration)) - kPrecisionBits - 1);
    ++counts_[shift * kBucketsPerDoubling + (duration >> shift)];
    ++total_;
  }

  void Merge(const Histogram& other) {
    for (std::size_t i = 0; i < counts_.size(); ++i) counts_[i] += other.counts_[i];
    total_ += other.total_;
  }

  // The duration that `fraction` of the samples do not exceed, or NaN if there are none.
  double GetQuantile(double fraction) const {
    if (total_ == 0) return std::numeric_limits<double>::quiet_NaN();
    const auto rank = static_cast<std::uint64_t>(std::ceil(fraction * static_cast<double>(total_)));
    std::size_t bucket = 0;
    for (std::uint64_t count = counts_[0]; count < rank;) count += counts_[++bucket];
    const std::size_t shift = std::max<std::size_t>(bucket / kBucketsPerDoubling, 1) - 1;
    const std::uint64_t lowest = (bucket - shift * kBucketsPerDoubling) << shift;
    const std::uint64_t middle = lowest + (std::uint64_t{1} << shift) / 2;
    return static_cast<double>(middle);
  }

 private:
  static constexpr int kPrecisionBits = 6;
  static constexpr std::size_t kBucketsPerDoubling = 1 << kPrecisionBits;

  std::array<std::uint64_t, (65 - kPrecisionBits) * kBucketsPerDoubling> counts_{};
  std::uint64_t total_ = 0;
};

}  // namespace larder::bench
