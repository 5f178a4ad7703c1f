// Formatting and parsing of byte strings, durations and integers.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "proto/text/duration.h"

namespace larder::cli {

// Returns `bytes` unchanged, or quoted and escaped if it is unprintable or ambiguous.
std::string Escape(std::string_view bytes);
std::string EscapeIfUnprintable(std::string_view message);

// Such as "1 key" or "2 keys".
std::string FormatKeyCount(std::uint64_t count);

// The parsers throw std::invalid_argument. A duration is at least 1 ms, with the units ms, s, m, h
// and d. A bare number is seconds, as in Redis.
std::chrono::milliseconds ParseDuration(std::string_view text);
std::int64_t ParseInteger(std::string_view text);
std::int64_t ParsePositiveInteger(std::string_view text);

}  // namespace larder::cli
