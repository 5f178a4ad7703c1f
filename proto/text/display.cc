#include "proto/text/display.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/locale/utf.hpp>
#include <cmath>

#include "proto/text/format.h"

namespace larder {
namespace {

std::string_view GetValidUtf8Prefix(std::string_view bytes) {
  namespace utf = boost::locale::utf;
  const char* end = bytes.begin();
  for (const char* position = end;
       utf::is_valid_codepoint(utf::utf_traits<char>::decode(position, bytes.end()));) {
    end = position;
  }
  return {bytes.begin(), end};
}

}  // namespace

// fmt's {:?} writes a control byte as \x1b, which config files and shells accept; the standard one
// writes \u{1b}. It is given valid UTF-8 only: in a program linked with Debian's spdlog, which has
// its own copy of the formatter, it lets some other bytes through.
std::string QuoteBytes(std::string_view bytes) {
  std::string quoted = "\"";
  while (true) {
    const std::string_view text = GetValidUtf8Prefix(bytes);
    const std::string escaped = fmt::format("{:?}", text);
    quoted.append(escaped, 1, escaped.size() - 2);
    if (text.size() == bytes.size()) return quoted + '"';
    quoted += FormatText("\\x{:02x}", static_cast<unsigned char>(bytes[text.size()]));
    bytes.remove_prefix(text.size() + 1);
  }
}

bool IsPrintable(std::string_view bytes) {
  // Of printable characters, quoting lengthens only these two, by a backslash each.
  const std::size_t backslashes = std::ranges::count(bytes, '"') + std::ranges::count(bytes, '\\');
  return QuoteBytes(bytes).size() == bytes.size() + backslashes + 2;
}

std::string FormatSize(std::uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return FormatText("{:g} {}", std::round(amount * 10) / 10, kUnits.at(unit));
}

}  // namespace larder
