
#include <algorithm>

#include "proto/text/format.h"
#include "tests/bench/report/report.h"

namespace larder::bench {
namespace {

using Cells = std::vector<std::string>;

std::size_t CountCodePoints(const std::string& utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xc0) != 0x80; });
}

// grid[0] holds the headings. Columns from index `text_columns` on are right-aligned. Columns with
// only empty cells are omitted.
std::string RenderGrid(const std::string& title, const std::vector<Cells>& grid,
                       std::size_t text_columns) {
  if (grid.size() == 1) return "";
  std::vector<std::string> lines(grid.size(), "|");
  std::string separator = "|";
  for (std::size_t column = 0; column < grid[0].size(); ++column) {
    const auto is_empty = [&](const Cells& cells) { return cells[column].empty(); };
    if (std::all_of(grid.begin() + 1, grid.end(), is_empty)) continue;
    std::size_t width = 0;
    for (const Cells& cells : grid) width = std::max(width, CountCodePoints(cells[column]));
    const bool left = column < text_columns;
    separator += std::string(width + 1, '-') + (left ? "-|" : ":|");
    for (std::size_t line = 0; line < grid.size(); ++line) {
      const std::string& cell = grid[line][column];
      const std::string padding(width - CountCodePoints(cell), ' ');
      lines[line] += FormatText(" {}{} |", left ? cell : padding, left ? padding : cell);
    }
  }
  lines.insert(lines.begin() + 1, separator);
  std::string text = FormatText("### {}\n\n", title);
  for (const std::string& line : lines) text += line + "\n";
  return text + "\n";
}

std::string RenderComparison(const Report& report, const Table& table) {
  std::vector<Cells> grid = {{"Case"}};
  for (const auto& [store, version] : report.versions) grid[0].push_back(store);
  grid[0].insert(grid[0].end(), {"Lead over best peer", "Over Redis"});
  for (const std::string& name : table.GetCaseNames()) {
    Cells& cells = grid.emplace_back(Cells{name});
    for (const auto& [store, version] : report.versions) {
      cells.push_back(FormatMetric(table.GetMetric(name, store), table.columns[0].unit));
    }
    cells.push_back(
        FormatMetric(table.ComputeAdvantage(name, table.FindBestPeer(name)), Unit::kRatio));
    cells.push_back(FormatMetric(table.ComputeAdvantage(name, "redis"), Unit::kRatio));
  }
  return RenderGrid(table.title + ": " + table.columns[0].heading, grid, 1);
}

std::string RenderTargets(const Report& report) {
  std::vector<Cells> grid = {{"Case", "Target", "Measured", "Result"}};
  for (const Target& target : report.targets) {
    grid.push_back({target.description,
                    (target.direction == MetricDirection::kHigherIsBetter ? "≥ " : "≤ ") +
                        FormatMetric(target.threshold, target.unit),
                    FormatMetric(target.measured, target.unit), target.met() ? "met" : "MISSED"});
  }
  const auto met = std::ranges::count_if(report.targets, &Target::met);
  return RenderGrid(FormatText("Targets: {} of {} met", met, report.targets.size()), grid, 1);
}

}  // namespace

std::string RenderSummary(const Report& report) {
  std::string text;
  for (const Table& table : report.tables) {
    if (table.compares_stores) text += RenderComparison(report, table);
  }
  text += RenderTargets(report);
  text += FormatText("Measured by `{}` on {}.\nVersions:", report.command, report.machine);
  for (const auto& [store, version] : report.versions)
    text += FormatText(" {} {},", store, version);
  text.back() = '.';
  return text + FormatText("\nOther programs took {:.0f}% of a core meanwhile.\n",
                           report.others_cpu_percent);
}

std::string RenderDetails(const Report& report) {
  std::string text;
  for (const Table& table : report.tables) {
    std::vector<Cells> grid = {{"Case", "Store"}};
    for (const Column& column : table.columns) grid[0].push_back(column.heading);
    grid[0].emplace_back("Larder's lead");
    for (const Row& row : table.rows) {
      Cells& cells = grid.emplace_back(Cells{row.name, row.store});
      for (std::size_t i = 0; i < table.columns.size(); ++i) {
        cells.push_back(FormatMetric(row.metrics[i], table.columns[i].unit));
      }
      cells.push_back(
          row.store == kLarder
              ? ""
              : FormatMetric(table.ComputeAdvantage(row.name, row.store), Unit::kRatio));
    }
    text += RenderGrid(table.title, grid, 2);
  }
  return text;
}

}  // namespace larder::bench
