#pragma once

#include <prometheus/metric_family.h>

#include <array>
#include <string>
#include <string_view>

#include "daemon/stats/stats.h"

namespace larder {

struct MetricName {
  std::string name;
  double divisor = 1;  // Converts a value to the unit in `name`.
};

inline MetricName MakeMetricName(const Stat& stat) {
  struct TimeUnit {
    std::string_view suffix;
    double per_second;
  };
  constexpr std::array kTimeUnits = {TimeUnit{"_in_seconds", 1}, TimeUnit{"_ms", 1e3},
                                     TimeUnit{"_us", 1e6}};
  constexpr std::string_view kTotal = "total_";
  std::string_view stat_name = stat.name;
  if (stat.kind == Stat::Kind::kCounter && stat_name.starts_with(kTotal))
    stat_name.remove_prefix(kTotal.size());
  const std::string name = "larder_" + std::string(stat_name);
  for (const TimeUnit& unit : kTimeUnits) {
    if (name.ends_with(unit.suffix)) {
      return {name.substr(0, name.size() - unit.suffix.size()) + "_seconds", unit.per_second};
    }
  }
  return {stat.kind == Stat::Kind::kBytes && !name.ends_with("_bytes") ? name + "_bytes" : name};
}

inline prometheus::ClientMetric::Histogram ToCumulativeHistogram(const Histogram& samples,
                                                                 double divisor) {
  prometheus::ClientMetric::Histogram histogram{.sample_sum = samples.sum() / divisor};
  for (const Histogram::Bucket& bucket : samples.buckets()) {
    histogram.sample_count += bucket.count;
    histogram.bucket.push_back({histogram.sample_count, bucket.upper_bound / divisor});
  }
  return histogram;
}

// Converts `stat` to Prometheus's conventions for name, type and unit. No stat is special-cased.
inline prometheus::MetricFamily ToMetricFamily(const Stat& stat) {
  using prometheus::MetricType;
  const auto [name, divisor] = MakeMetricName(stat);
  const std::string help(stat.help);
  if (stat.samples) {
    return {name,
            help,
            MetricType::Histogram,
            {{.histogram = ToCumulativeHistogram(*stat.samples, divisor)}}};
  }
  if (const auto* text = std::get_if<std::string>(&stat.value)) {
    return {name + "_info", help, MetricType::Gauge, {{.label = {{"value", *text}}, .gauge = {1}}}};
  }
  const auto* integer = std::get_if<std::uint64_t>(&stat.value);
  const double value =
      (integer != nullptr ? static_cast<double>(*integer) : std::get<double>(stat.value)) / divisor;
  if (stat.kind == Stat::Kind::kCounter) {
    return {name + "_total", help, MetricType::Counter, {{.counter = {value}}}};
  }
  return {name, help, MetricType::Gauge, {{.gauge = {value}}}};
}

}  // namespace larder
