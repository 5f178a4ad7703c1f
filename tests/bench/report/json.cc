#include <nlohmann/json.hpp>

#include "tests/bench/report/report.h"

namespace larder::bench {

// The library writes NaN and infinity as null.
std::string RenderJson(const Report& report) {
  using Json = nlohmann::ordered_json;
  Json json = {{"command", report.command},
               {"machine", report.machine},
               {"others_cpu_percent", report.others_cpu_percent},
               {"versions", Json::object()},
               {"results", Json::array()},
               {"targets", Json::array()}};
  for (const auto& [store, version] : report.versions) json["versions"][store] = version;
  for (const Table& table : report.tables) {
    for (const Row& row : table.rows) {
      Json result = {{"case", row.name}, {"store", row.store}};
      for (std::size_t i = 0; i < table.columns.size(); ++i) {
        result[table.columns[i].key] = row.metrics[i];
      }
      if (row.store != kLarder) result["larder_lead"] = table.ComputeAdvantage(row.name, row.store);
      json["results"].push_back(result);
    }
  }
  for (const Target& target : report.targets) {
    json["targets"].push_back(
        {{"target", target.description},
         {target.direction == MetricDirection::kHigherIsBetter ? "at_least" : "at_most",
          target.threshold},
         {"measured", target.measured},
         {"met", target.met()}});
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace larder::bench
