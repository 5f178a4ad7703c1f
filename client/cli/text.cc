#include "client/cli/text.h"

#include <absl/strings/numbers.h>

#include <optional>
#include <stdexcept>

#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder::cli {
namespace {

using std::chrono::milliseconds;

// Does not overflow when added to a clock's time in nanoseconds.
constexpr milliseconds kMaxDuration = std::chrono::days(36'500);

}  // namespace

std::string Escape(std::string_view bytes) {
  const bool ambiguous =
      bytes.empty() || bytes.starts_with('"') || bytes.starts_with(' ') || bytes.ends_with(' ');
  return ambiguous ? QuoteBytes(bytes) : EscapeIfUnprintable(bytes);
}

std::string EscapeIfUnprintable(std::string_view message) {
  return IsPrintable(message) ? std::string(message) : QuoteBytes(message);
}

std::string FormatKeyCount(std::uint64_t count) {
  return FormatText("{} key{}", count, count == 1 ? "" : "s");
}

milliseconds ParseDuration(std::string_view text) {
  const std::optional<double> total_ms = ParseMilliseconds(text);
  if (!total_ms) {
    throw std::invalid_argument(FormatText(
        "{} is not a duration; write one such as 250ms, 10s, 1h30m or 7d", Escape(text)));
  }
  if (!(*total_ms >= 1 && *total_ms <= static_cast<double>(kMaxDuration.count()))) {
    throw std::invalid_argument(FormatText("{} is out of range; use a duration from 1ms to {}",
                                           Escape(text), FormatDuration(kMaxDuration)));
  }
  return std::chrono::round<milliseconds>(std::chrono::duration<double, std::milli>(*total_ms));
}

std::int64_t ParseInteger(std::string_view text) {
  std::int64_t number = 0;
  if (!absl::SimpleAtoi(std::string(text), &number)) {
    throw std::invalid_argument(Escape(text) + " is not a decimal integer that fits 64 bits");
  }
  return number;
}

std::int64_t ParsePositiveInteger(std::string_view text) {
  const std::int64_t number = ParseInteger(text);
  if (number < 1) throw std::invalid_argument(Escape(text) + " is too small; the minimum is 1");
  return number;
}

}  // namespace larder::cli
