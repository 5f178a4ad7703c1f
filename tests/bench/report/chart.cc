// Dots on a logarithmic axis, since the stores lie several powers of ten apart. All text in the
// chart is the benchmark's own, so none needs escaping.

#include <algorithm>
#include <array>
#include <cmath>

#include "proto/text/format.h"
#include "tests/bench/report/report.h"

namespace larder::bench {
namespace {

constexpr double kWidth = 920;
constexpr double kMargin = 16;
constexpr double kPlotLeft = 270;
constexpr double kPlotRight = 790;
constexpr double kPlotTop = 92;
constexpr double kLineHeight = 22;

// Colours from the Okabe-Ito palette, and shapes that distinguish the stores without colour.
struct Marker {
  const char* colour;
  const char* outline;
};
constexpr std::array<Marker, 6> kMarkers = {{
    {"#0072b2", "m-6 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0"},
    {"#e69f00", "m-4-4h8v8h-8z"},
    {"#009e73", "m0-5.5l5.5 5.5l-5.5 5.5l-5.5-5.5z"},
    {"#d55e00", "m0-5l5 9h-10z"},
    {"#cc79a7", "m0 5l5-9h-10z"},
    {"#555555", "m-1.5-5h3v3.5h3.5v3h-3.5v3.5h-3v-3.5h-3.5v-3h3.5z"},
}};

std::string DrawMarker(std::size_t store, double x, double y) {
  const Marker& marker = kMarkers[store % kMarkers.size()];
  return FormatText("<path d='M{:.1f} {}{}' fill='{}' fill-opacity='0.85'/>\n", x, y,
                    marker.outline, marker.colour);
}

std::string DrawLabel(const std::string& text, double x, double y, const char* attributes = "") {
  return FormatText("<text x='{:.1f}' y='{}' {}>{}</text>\n", x, y + 4, attributes, text);
}

// A logarithmic axis between two powers of ten.
class Axis {
 public:
  explicit Axis(const Table& table) {
    for (const Row& row : table.rows) {
      const double power = std::log10(std::max(row.metrics[0], 1.0));
      first_ = std::min(first_, static_cast<int>(power));
      last_ = std::max(last_, static_cast<int>(power) + 1);
    }
  }

  double ComputeX(double metric) const {
    const double fraction = (std::log10(std::max(metric, 1.0)) - first_) / (last_ - first_);
    return kPlotLeft + fraction * (kPlotRight - kPlotLeft);
  }

  std::string Draw(Unit unit, double bottom) const {
    std::string svg;
    for (int power = first_; power <= last_; ++power) {
      const double metric = std::pow(10, power);
      const double x = ComputeX(metric);
      svg += FormatText("<path d='M{:.1f} {}V{}' stroke='#ccc'/>\n", x, kPlotTop, bottom);
      for (const double y : {kPlotTop - 10, bottom + 12}) {
        svg += DrawLabel(FormatMetric(metric, unit), x, y, "text-anchor='middle'");
      }
    }
    return svg;
  }

 private:
  int first_ = std::numeric_limits<int>::max();
  int last_ = 0;
};

std::string DrawCase(const Report& report, const Table& table, const Axis& axis,
                     const std::string& name, double y) {
  std::string svg = DrawLabel(name, kMargin, y);
  // Backwards, so that Larder's mark is on top.
  for (std::size_t store = report.versions.size(); store-- > 0;) {
    const double metric = table.GetMetric(name, report.versions[store].first);
    if (!std::isnan(metric)) svg += DrawMarker(store, axis.ComputeX(metric), y);
  }
  const double ratio = table.ComputeAdvantage(name, table.FindBestPeer(name));
  return svg + DrawLabel(FormatMetric(ratio, Unit::kRatio), kWidth - kMargin, y,
                         ratio < 1 ? "text-anchor='end' fill='#b3261e'" : "text-anchor='end'");
}

}  // namespace

std::string RenderChart(const Report& report, const Table& table) {
  const std::vector<std::string> cases = table.GetCaseNames();
  const double bottom = kPlotTop + kLineHeight * static_cast<double>(cases.size());
  std::string svg = FormatText(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' "
      "font-family='sans-serif' font-size='12' fill='#222'>\n"
      "<rect width='{0}' height='{1}' fill='white'/>\n",
      kWidth, bottom + 32);
  svg += DrawLabel(
      FormatText("{}: {} (logarithmic scale, {} is better)", table.title, table.columns[0].heading,
                 table.direction == MetricDirection::kHigherIsBetter ? "right" : "left"),
      kMargin, 22, "font-size='15' font-weight='bold'");
  for (std::size_t store = 0; store < report.versions.size(); ++store) {
    const auto& [name, version] = report.versions[store];
    const double x = kMargin + 6 + 140 * static_cast<double>(store);
    svg += DrawMarker(store, x, 50) + DrawLabel(FormatText("{} {}", name, version), x + 12, 50);
  }
  svg += DrawLabel("÷ best peer", kWidth - kMargin, kPlotTop - 10, "text-anchor='end'");
  for (std::size_t line = 0; line < cases.size(); line += 2) {
    svg += FormatText("<rect y='{}' width='{}' height='{}' fill='#f4f4f4'/>\n",
                      kPlotTop + kLineHeight * static_cast<double>(line), kWidth, kLineHeight);
  }
  const Axis axis(table);
  svg += axis.Draw(table.columns[0].unit, bottom);
  for (std::size_t line = 0; line < cases.size(); ++line) {
    const double y = kPlotTop + kLineHeight * (static_cast<double>(line) + 0.5);
    svg += DrawCase(report, table, axis, cases[line], y);
  }
  return svg + "</svg>\n";
}

}  // namespace larder::bench
