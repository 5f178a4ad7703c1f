#include <algorithm>
#include <array>
#include <boost/property_tree/detail/xml_parser_utils.hpp>
#include <cmath>

#include "daemon/replay/report.h"
#include "proto/text/format.h"

namespace larder::replay {
namespace {

constexpr double kLeft = 64;
constexpr double kRight = 560;
constexpr double kTop = 70;
constexpr double kBottom = 380;
constexpr double kInset = 20;
constexpr double kLegendLeft = 580;
constexpr double kLegendPitch = 21;
constexpr double kLabelPitch = 56;
constexpr std::size_t kMaxTitleBytes = 70;

// The first six are distinguishable by colour-blind readers.
constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9",
                                 "#882255", "#332288", "#999933", "#44aa99", "#aa4499", "#661100"};
constexpr std::array kReferenceDashes = {"6 4", "2 3"};

// Truncates from the front, to keep the file name of a path.
std::string FormatTitle(std::string name) {
  if (name.size() > kMaxTitleBytes) {
    std::size_t start = name.size() - kMaxTitleBytes;
    while ((name[start] & 0xC0) == 0x80) ++start;  // Skip UTF-8 continuation bytes.
    name.replace(0, start, "...");
  }
  return boost::property_tree::xml_parser::encode_char_entities(name);
}

class Chart {
 public:
  explicit Chart(const Report& report) : report_(report) {
    double max_percent = 0;
    for (const Curve& curve : report.curves) {
      for (std::size_t i = 0; i < curve.misses.size(); ++i) {
        max_percent = std::max(max_percent, 100 * report.ComputeMissRatio(curve, i));
      }
    }
    for (const double step : {20.0, 10.0, 5.0, 2.0, 1.0, 0.5, 0.2, 0.1}) {
      if (max_percent <= 7 * step) grid_step_ = step;
    }
    grid_step_count_ = std::max(1, static_cast<int>(std::ceil(max_percent / grid_step_)));
  }

  std::string Render() {
    svg_ = FormatText(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="760" height="440" viewBox="0 0 760 440" )"
        R"(font-family="sans-serif" font-size="12" fill="#222">
<rect width="760" height="440" fill="#fff"/>
<text x="{0}" y="28" font-size="16" font-weight="bold">{1}</text>
<text x="{0}" y="48" fill="#555">Miss ratio, lower is better. {2} requests, {3} distinct keys.</text>
)",
        kLeft, FormatTitle(report_.trace), report_.request_count, report_.distinct_key_count);
    DrawAxes();
    std::size_t policy_count = 0;
    std::size_t reference_count = 0;
    for (const Curve& curve : report_.curves) {
      const double legend_y =
          kTop + static_cast<double>(policy_count + reference_count) * kLegendPitch;
      if (curve.is_reference) {
        DrawCurve(curve, "#444", kReferenceDashes[reference_count++ % kReferenceDashes.size()],
                  legend_y);
      } else {
        DrawCurve(curve, kColours[policy_count++ % kColours.size()], "none", legend_y);
      }
    }
    return svg_ + "</svg>\n";
  }

 private:
  double ComputeX(std::size_t i) const {
    const auto position = [](const Capacity& capacity) {
      return std::log(static_cast<double>(capacity.amount));
    };
    const double first = position(report_.capacities.front());
    const double range = position(report_.capacities.back()) - first;
    const double fraction = range > 0 ? (position(report_.capacities[i]) - first) / range : 0.5;
    return kLeft + kInset + fraction * (kRight - kLeft - 2 * kInset);
  }
  double ComputeY(double percent) const {
    return kBottom - percent / (grid_step_ * grid_step_count_) * (kBottom - kTop);
  }

  void DrawText(double x, double y, std::string_view anchor, std::string_view text) {
    svg_ += FormatText("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\">{}</text>\n", x, y,
                       anchor, text);
  }

  void DrawAxes() {
    for (int i = 0; i <= grid_step_count_; ++i) {
      const double y = ComputeY(i * grid_step_);
      svg_ += FormatText("<path d=\"M{} {:.1f}H{}\" stroke=\"{}\"/>\n", kLeft, y, kRight,
                         i == 0 ? "#888" : "#e4e4e4");
      DrawText(kLeft - 8, y + 4, "end", FormatText("{:g}%", i * grid_step_));
    }
    double next_label_x = 0;
    for (std::size_t i = 0; i < report_.capacities.size(); ++i) {
      svg_ += FormatText("<path d=\"M{:.1f} {}v5\" stroke=\"#888\"/>\n", ComputeX(i), kBottom);
      if (ComputeX(i) < next_label_x) continue;
      DrawText(ComputeX(i), kBottom + 20, "middle", report_.capacities[i].ToString());
      next_label_x = ComputeX(i) + kLabelPitch;
    }
    DrawText((kLeft + kRight) / 2, kBottom + 44, "middle",
             FormatText("{} (logarithmic)", report_.GetUnitName()));
  }

  void DrawCurve(const Curve& curve, const char* colour, const char* dashes, double legend_y) {
    std::string path = FormatText("M{} {}h26", kLegendLeft, legend_y);
    for (std::size_t i = 0; i < curve.misses.size(); ++i) {
      const double y = ComputeY(100 * report_.ComputeMissRatio(curve, i));
      path += FormatText("{}{:.1f} {:.1f}", i == 0 ? 'M' : 'L', ComputeX(i), y);
      svg_ += FormatText("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"{}\" fill=\"{}\"/>\n",
                         ComputeX(i), y, curve.is_reference ? 2 : 3, colour);
    }
    svg_ += FormatText(
        "<path d=\"{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"{}\" "
        "stroke-dasharray=\"{}\"/>\n",
        path, colour, curve.is_reference ? 1.25 : 2.25, dashes);
    DrawText(kLegendLeft + 34, legend_y + 4, "start", curve.name);
  }

  const Report& report_;
  double grid_step_ = 20;  // Between grid lines, in percent.
  int grid_step_count_ = 0;
  std::string svg_;
};

}  // namespace

std::string RenderChart(const Report& report) { return Chart(report).Render(); }

}  // namespace larder::replay
