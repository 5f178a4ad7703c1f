#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

namespace larder {

// The sampling period. It is prime, to avoid aliasing with a periodic workload.
inline constexpr std::uint32_t kEventsPerSample = 61;

// Samples, counted in buckets whose bounds run 1, 2, 5, 10, 20 and so on.
class Histogram {
 public:
  struct Bucket {
    double upper_bound;  // Inclusive. The last one is infinite.
    std::uint64_t count = 0;
  };

  explicit Histogram(std::uint64_t max_bound) {
    for (std::uint64_t decade = 1; decade <= max_bound; decade *= 10) {
      for (const std::uint64_t bound : {decade, 2 * decade, 5 * decade}) {
        if (bound <= max_bound) buckets_.push_back({static_cast<double>(bound)});
      }
    }
    buckets_.push_back({std::numeric_limits<double>::infinity()});
  }

  void Add(double sample) {
    ++std::ranges::lower_bound(buckets_, sample, {}, &Bucket::upper_bound)->count;
    ++count_;
    sum_ += sample;
  }

  const std::vector<Bucket>& buckets() const { return buckets_; }
  double sum() const { return sum_; }
  double mean() const { return count_ == 0 ? 0 : sum_ / static_cast<double>(count_); }

 private:
  std::vector<Bucket> buckets_;
  std::uint64_t count_ = 0;
  double sum_ = 0;
};

}  // namespace larder
