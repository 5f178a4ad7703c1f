#include "daemon/config/size.h"

#include <algorithm>
#include <charconv>

#include "daemon/config/syntax.h"

namespace larder {
namespace {

std::optional<std::uint64_t> ParseUnit(const std::string& unit) {
  if (unit.empty() || unit == "b") return 1;
  const std::size_t prefix = std::string_view("kmgt").find(unit[0]);
  const std::string suffix = unit.substr(1);
  if (prefix == std::string_view::npos || !(suffix.empty() || suffix == "b" || suffix == "ib")) {
    return std::nullopt;
  }
  std::uint64_t bytes = 1;
  for (std::size_t power = 0; power <= prefix; ++power) bytes *= suffix.empty() ? 1000 : 1024;
  return bytes;
}

}  // namespace

std::optional<std::uint64_t> ParseSize(std::string_view text) {
  std::uint64_t integer_part = 0;
  const auto [integer_end, error] = std::from_chars(text.begin(), text.end(), integer_part);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(integer_end - text.begin());

  std::string_view decimals;
  if (text.starts_with('.')) {
    decimals = text.substr(1, text.find_first_not_of("0123456789", 1) - 1);
    if (decimals.empty()) return std::nullopt;
    text.remove_prefix(1 + decimals.size());
  }
  if (text.starts_with(' ')) text.remove_prefix(1);
  const std::optional<std::uint64_t> unit = ParseUnit(ToLowerCase(text));
  if (!unit || (*unit == 1 && !decimals.empty())) return std::nullopt;

  // Long multiplication from the last digit is exact, where floating point is not.
  std::uint64_t fraction = 0;
  std::for_each(decimals.rbegin(), decimals.rend(),
                [&](char digit) { fraction = (fraction + (digit - '0') * *unit) / 10; });
  if (integer_part > (UINT64_MAX - fraction) / *unit) return std::nullopt;
  return integer_part * *unit + fraction;
}

}  // namespace larder
