#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/cli/control.h"
#include "larder/v1/control.pb.h"
#include "proto/text/format.h"

namespace larder::cli {

struct StatsSample {
  v1::StatsResponse stats;
  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
};

// Per-second rates between two samples of one daemon.
struct Rates {
  const StatsSample& before;
  const StatsSample& after;

  double ComputeRate(std::uint64_t first, std::uint64_t last) const {
    const double seconds = std::chrono::duration<double>(after.time - before.time).count();
    return last > first ? static_cast<double>(last - first) / seconds : 0;
  }

  double ComputeCounterRate(std::string_view counter) const {
    return ComputeRate(FindStat(before.stats, counter).integer(),
                       FindStat(after.stats, counter).integer());
  }

  // Returns the upper bound of the bucket that holds `quantile` of the new observations, if any.
  std::optional<double> ComputeQuantile(std::string_view histogram, double quantile) const {
    const auto& first = FindStat(before.stats, histogram).buckets();
    const auto& last = FindStat(after.stats, histogram).buckets();
    std::vector<double> cumulative;
    double total = 0;
    for (int i = 0; i < std::min(first.size(), last.size()); ++i) {
      total += ComputeRate(first[i].count(), last[i].count());
      cumulative.push_back(total);
    }
    if (total == 0) return std::nullopt;
    return last[std::ranges::lower_bound(cumulative, quantile * total) - cumulative.begin()]
        .upper_bound();
  }
};

// Returns a percentage such as "97.5%", or "-" if there were no reads.
inline std::string FormatHitRatio(double hits, double misses) {
  return hits + misses > 0 ? FormatText("{:.1f}%", 100 * hits / (hits + misses)) : "-";
}

}  // namespace larder::cli
