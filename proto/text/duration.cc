#include "proto/text/duration.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "proto/text/format.h"

namespace larder {
namespace {

using std::chrono::milliseconds;

struct TimeUnit {
  std::string_view suffix;
  milliseconds length;
};

constexpr std::array kUnitsAboveSeconds = {TimeUnit{"d", std::chrono::days(1)},
                                           TimeUnit{"h", std::chrono::hours(1)},
                                           TimeUnit{"m", std::chrono::minutes(1)}};

std::optional<milliseconds> FindUnitLength(std::string_view suffix) {
  if (suffix == "ms") return milliseconds(1);
  if (suffix == "s") return std::chrono::seconds(1);
  const auto* unit = std::ranges::find(kUnitsAboveSeconds, suffix, &TimeUnit::suffix);
  if (unit == kUnitsAboveSeconds.end()) return std::nullopt;
  return unit->length;
}

// Adds up terms such as "1h" and "30m".
std::optional<double> SumMilliseconds(std::string_view terms) {
  double sum = 0;
  while (!terms.empty()) {
    double amount = 0;
    const auto [end, error] = std::from_chars(terms.data(), terms.data() + terms.size(), amount,
                                              std::chars_format::fixed);
    terms.remove_prefix(end - terms.data());
    const std::string_view suffix = terms.substr(0, terms.find_first_of(".0123456789"));
    const std::optional<milliseconds> unit = FindUnitLength(suffix);
    if (error != std::errc() || !unit) return std::nullopt;
    sum += amount * static_cast<double>(unit->count());
    terms.remove_prefix(suffix.size());
  }
  return sum;
}

}  // namespace

std::string FormatDuration(milliseconds duration) {
  if (duration < std::chrono::seconds(1)) return FormatText("{}ms", duration.count());
  std::string text;
  for (const TimeUnit& unit : kUnitsAboveSeconds) {
    if (duration >= unit.length) text += FormatText("{}{}", duration / unit.length, unit.suffix);
    duration %= unit.length;
  }
  if (duration.count() > 0) {
    text += FormatText("{:g}s", std::chrono::duration<double>(duration).count());
  }
  return text;
}

std::optional<double> ParseMilliseconds(std::string_view text) {
  std::string terms(text);
  for (char& letter : terms) letter = std::tolower(static_cast<unsigned char>(letter));
  if (terms.find_first_not_of("-.0123456789") == std::string::npos) terms += 's';
  return SumMilliseconds(terms);
}

}  // namespace larder
