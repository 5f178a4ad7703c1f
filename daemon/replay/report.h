#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "daemon/replay/capacity.h"

namespace larder::replay {

struct Curve {
  std::string name;
  bool is_reference = false;
  std::vector<std::uint64_t> misses;  // One for each capacity.
};

struct Report {
  std::string trace;  // Printable.
  std::uint64_t request_count = 0;
  std::uint64_t distinct_key_count = 0;
  std::vector<Capacity> capacities;  // Ascending, of one unit, and not empty.
  std::vector<Curve> curves;
  std::vector<std::string> warnings;  // For standard error.

  double ComputeMissRatio(const Curve& curve, std::size_t capacity_index) const {
    return static_cast<double>(curve.misses[capacity_index]) / static_cast<double>(request_count);
  }
  const char* GetUnitName() const {
    return capacities.front().unit == Unit::kBytes ? "maxmemory" : "entries";
  }
};

std::string RenderTable(const Report& report);
std::string RenderJson(const Report& report);
// Miss-ratio curves, as SVG.
std::string RenderChart(const Report& report);

}  // namespace larder::replay
