// The duration syntax shared by the daemon and the CLI.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace larder {

// Such as "250ms", "9.5s" or "1h30m". ParseMilliseconds is its exact inverse.
std::string FormatDuration(std::chrono::milliseconds duration);

// Accepts ms, s, m, h and d. A bare number is seconds, as in Redis. The caller checks the range.
std::optional<double> ParseMilliseconds(std::string_view text);

}  // namespace larder
