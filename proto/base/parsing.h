// Helpers for the parsers of config files, traces, URLs and RESP.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace larder {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Returns nullopt unless all of `text` is a Number. `options` are those of std::from_chars.
template <typename Number>
std::optional<Number> ParseNumber(std::string_view text, auto... options) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, options...);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// Removes and returns the first byte of `rest`, which must not be empty.
inline char ConsumeByte(std::string_view& rest) {
  const char byte = rest.front();
  rest.remove_prefix(1);
  return byte;
}

// Removes a quoted string from the front of `rest`, and decodes its escapes as Redis does. Returns
// nullopt if the closing quote is missing.
inline std::optional<std::string> ConsumeQuoted(std::string_view& rest) {
  const char quote = ConsumeByte(rest);
  for (std::string text; !rest.empty();) {
    char byte = ConsumeByte(rest);
    if (byte == quote) return text;
    if (byte == '\\' && !rest.empty() && (quote == '"' || rest.front() == quote)) {
      byte = ConsumeByte(rest);
      const auto code = ParseNumber<unsigned char>(rest.substr(0, 2), 16);
      if (byte == 'x' && rest.size() >= 2 && code) {
        byte = static_cast<char>(*code);
        rest.remove_prefix(2);
      } else if (const auto index = std::string_view("nrtba").find(byte);
                 index != std::string_view::npos) {
        byte = "\n\r\t\b\a"[index];
      }
    }
    text += byte;
  }
  return std::nullopt;
}

}  // namespace larder
