// The results of a run. An unmeasured metric is NaN, which propagates to derived values.
#pragma once

#include <cstdint>
#include <deque>
#include <initializer_list>
#include <limits>
#include <string>
#include <utility>
#include <vector>

namespace larder::bench {

inline constexpr double kNotMeasured = std::numeric_limits<double>::quiet_NaN();
inline constexpr const char* kLarder = "larder";

enum class Unit : std::uint8_t { kCount, kNanoseconds, kPercent, kRatio };
enum class MetricDirection : std::uint8_t { kHigherIsBetter, kLowerIsBetter };

struct Column {
  std::string key;  // In JSON.
  std::string heading;
  Unit unit;
};

struct Row {
  std::string name;
  std::string store;
  std::vector<double> metrics;  // One for each column.
};

// Cases that share their columns. Stores are compared by the first.
struct Table {
  std::string title;
  MetricDirection direction;
  std::vector<Column> columns;
  std::vector<Row> rows;
  bool compares_stores = true;  // If false, the summary omits the table.

  // In order of first appearance.
  std::vector<std::string> GetCaseNames() const;
  double GetMetric(const std::string& name, const std::string& store, std::size_t column = 0) const;
  // Returns Larder's result relative to `peer`'s. Above 1 means that Larder is better.
  double ComputeAdvantage(const std::string& name, const std::string& peer) const;
  // The peer that did best among those measured, or an empty string.
  std::string FindBestPeer(const std::string& name) const;
  // Returns the advantage over the best peer, or NaN unless all of `required` were measured.
  double ComputeAdvantageOverBest(const std::string& name,
                                  std::initializer_list<const char*> required) const;
};

struct Target {
  std::string description;
  MetricDirection direction;  // Whether `threshold` is a minimum or a maximum.
  double threshold;
  double measured;
  Unit unit;

  bool met() const {
    return direction == MetricDirection::kHigherIsBetter ? measured >= threshold
                                                         : measured <= threshold;
  }
};

struct Report {
  std::string command;
  std::string machine;
  double others_cpu_percent = 0;  // Of one core, taken by other programs during the run.
  std::vector<std::pair<std::string, std::string>> versions;  // Of each store in the run.
  std::deque<Table> tables;
  std::vector<Target> targets;

  Table& AddTable(std::string title, MetricDirection direction, std::vector<Column> columns);
  // Both ignore a NaN measurement, whose cases were not run.
  void AddMinTarget(std::string description, double threshold, double ratio);
  void AddMaxTarget(std::string description, double threshold, double measured, Unit unit);
};

// To three significant digits, such as "21.5 µs" or "4.61M".
std::string FormatMetric(double metric, Unit unit);

// Markdown that is aligned to read well in a terminal too.
std::string RenderSummary(const Report& report);
std::string RenderDetails(const Report& report);
std::string RenderJson(const Report& report);
// An SVG chart of one table, with a line of dots for each case.
std::string RenderChart(const Report& report, const Table& table);

}  // namespace larder::bench
