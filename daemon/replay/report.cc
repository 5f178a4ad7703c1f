#include "daemon/replay/report.h"

#include <nlohmann/json.hpp>

#include "proto/text/format.h"

namespace larder::replay {

std::string RenderTable(const Report& report) {
  std::string text =
      FormatText("{}: {} requests, {} distinct keys\n\nMiss ratio\n{:<18}", report.trace,
                 report.request_count, report.distinct_key_count, report.GetUnitName());
  for (const Capacity& capacity : report.capacities)
    text += FormatText(" {:>10}", capacity.ToString());
  for (const Curve& curve : report.curves) {
    text += FormatText("\n{:<18}", curve.name);
    for (std::size_t i = 0; i < report.capacities.size(); ++i) {
      text += FormatText(" {:>9.2f}%", 100 * report.ComputeMissRatio(curve, i));
    }
  }
  return text + "\n";
}

std::string RenderJson(const Report& report) {
  nlohmann::ordered_json json = {{"trace", report.trace},
                                 {"requests", report.request_count},
                                 {"distinct_keys", report.distinct_key_count}};
  for (const Curve& curve : report.curves) {
    for (std::size_t i = 0; i < report.capacities.size(); ++i) {
      json["results"].push_back({{"policy", curve.name},
                                 {report.GetUnitName(), report.capacities[i].amount},
                                 {"misses", curve.misses[i]},
                                 {"miss_ratio", report.ComputeMissRatio(curve, i)}});
    }
  }
  return json.dump() + "\n";
}

}  // namespace larder::replay
