#include "tests/bench/report/report.h"

#include <algorithm>
#include <cmath>

#include "proto/text/format.h"

namespace larder::bench {
namespace {

std::string FormatThreeDigits(double number) {
  const int decimals = number >= 99.95 ? 0 : number >= 9.995 ? 1 : 2;
  return FormatText("{:.{}f}", number, decimals);
}

// Each suffix stands for a thousand times the one before.
std::string FormatScaled(double number, std::initializer_list<const char*> suffixes) {
  const auto* suffix = suffixes.begin();
  for (; number >= 999.5 && suffix + 1 != suffixes.end(); ++suffix) number /= 1000;
  const bool is_integer = number == std::round(number);
  return (is_integer ? FormatText("{:.0f}", number) : FormatThreeDigits(number)) + *suffix;
}

}  // namespace

std::vector<std::string> Table::GetCaseNames() const {
  std::vector<std::string> names;
  for (const Row& row : rows) {
    if (std::ranges::count(names, row.name) == 0) names.push_back(row.name);
  }
  return names;
}

double Table::GetMetric(const std::string& name, const std::string& store,
                        std::size_t column) const {
  for (const Row& row : rows) {
    if (row.name == name && row.store == store) return row.metrics.at(column);
  }
  return kNotMeasured;
}

double Table::ComputeAdvantage(const std::string& name, const std::string& peer) const {
  const double ratio = GetMetric(name, kLarder) / GetMetric(name, peer);
  return direction == MetricDirection::kHigherIsBetter ? ratio : 1 / ratio;
}

std::string Table::FindBestPeer(const std::string& name) const {
  std::string best;
  for (const Row& row : rows) {
    if (row.name != name || row.store == kLarder) continue;
    if (best.empty() || ComputeAdvantage(name, row.store) < ComputeAdvantage(name, best))
      best = row.store;
  }
  return best;
}

double Table::ComputeAdvantageOverBest(const std::string& name,
                                       std::initializer_list<const char*> required) const {
  const auto is_missing = [&](const char* peer) { return std::isnan(GetMetric(name, peer)); };
  return std::ranges::any_of(required, is_missing) ? kNotMeasured
                                                   : ComputeAdvantage(name, FindBestPeer(name));
}

Table& Report::AddTable(std::string title, MetricDirection direction, std::vector<Column> columns) {
  return tables.emplace_back(Table{std::move(title), direction, std::move(columns)});
}

void Report::AddMinTarget(std::string description, double threshold, double ratio) {
  if (std::isnan(ratio)) return;
  targets.push_back(
      {std::move(description), MetricDirection::kHigherIsBetter, threshold, ratio, Unit::kRatio});
}

void Report::AddMaxTarget(std::string description, double threshold, double measured, Unit unit) {
  if (std::isnan(measured)) return;
  targets.push_back(
      {std::move(description), MetricDirection::kLowerIsBetter, threshold, measured, unit});
}

std::string FormatMetric(double metric, Unit unit) {
  if (std::isnan(metric)) return "";
  if (std::isinf(metric)) return "no result";
  switch (unit) {
    case Unit::kCount:
      return FormatScaled(metric, {"", "k", "M", "G"});
    case Unit::kNanoseconds:
      return FormatScaled(metric, {" ns", " µs", " ms", " s"});
    case Unit::kPercent:
      return FormatThreeDigits(metric) + "%";
    case Unit::kRatio:
      return FormatThreeDigits(metric) + "×";
  }
  return "";
}

}  // namespace larder::bench
