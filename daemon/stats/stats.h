#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "daemon/stats/histogram.h"

namespace larder {

// A self-describing metric, which any interface can display without knowing its name.
struct Stat {
  enum class Kind : std::uint8_t {
    kBytes,    // A gauge in bytes.
    kGauge,    // Any other gauge.
    kCounter,  // Monotonic within one daemon process.
  };

  std::string_view name;
  Kind kind;
  std::variant<std::uint64_t, double, std::string> value;
  std::string_view help;
  std::optional<Histogram> samples;  // If present, `value` is their mean.
};

using Stats = std::vector<Stat>;

// The integer statistic `name`, which `stats` must contain.
inline std::uint64_t GetStatValue(const Stats& stats, std::string_view name) {
  return std::get<std::uint64_t>(
      stats.at(std::ranges::find(stats, name, &Stat::name) - stats.begin()).value);
}

// The components that report statistics, in the order of their output.
class StatsRegistry {
 public:
  using Source = std::move_only_function<void(Stats&) const>;

  // Only at start-up, before another thread can call CollectStats. `source` must outlive those
  // calls. It may lock the store, and it sees what earlier sources have appended.
  void AddSource(Source source) { sources_.push_back(std::move(source)); }

  Stats CollectStats() const {
    Stats stats;
    for (const Source& source : sources_) source(stats);
    return stats;
  }

 private:
  std::vector<Source> sources_;
};

}  // namespace larder
