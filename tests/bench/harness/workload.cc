#include "tests/bench/harness/workload.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace larder::bench {
namespace {

constexpr double kZipfExponent = 0.99;
// Too long for a branch predictor to learn.
constexpr std::size_t kMinTraceLength = 1 << 18;
constexpr std::size_t kMaxRepeatingTraceLength = 4'000'000;
// A prime above any key count. It scatters the popular keys over the order of loading.
constexpr std::uint64_t kScatterMultiplier = 2'654'435'761;

std::vector<double> ComputeCumulativeWeights(const AccessPattern& pattern) {
  std::vector<double> weights(pattern.key_count, 1);
  if (pattern.distribution == Distribution::kZipf) {
    for (std::size_t rank = 0; rank < weights.size(); ++rank) {
      weights[rank] = std::pow(static_cast<double>(rank + 1), -kZipfExponent);
    }
  }
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  return weights;
}

}  // namespace

// Gives each key its share of the trace, to the nearest request, and shuffles.
Trace MakeTrace(const AccessPattern& pattern) {
  const std::size_t length =
      std::max(pattern.key_count,
               std::clamp(4 * pattern.key_count, kMinTraceLength, kMaxRepeatingTraceLength));
  const std::vector<double> cumulative = ComputeCumulativeWeights(pattern);
  const double requests_per_weight = static_cast<double>(length) / cumulative.back();
  std::mt19937_64 random(pattern.key_count);
  std::uniform_int_distribution<int> percent(0, 99);

  Trace trace;
  trace.reserve(length);
  for (std::size_t rank = 0; rank < pattern.key_count; ++rank) {
    const auto key =
        static_cast<KeyId>(pattern.first_key + rank * kScatterMultiplier % pattern.key_count);
    const std::size_t end = std::lround(cumulative[rank] * requests_per_weight);
    while (trace.size() < end) trace.push_back({key, percent(random) < pattern.write_percent});
  }
  std::shuffle(trace.begin(), trace.end(), random);
  return trace;
}

}  // namespace larder::bench
