// Formatting shared by the daemon and the CLI.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace larder {

// The longest excerpt of untrusted text that an error message quotes.
inline constexpr std::size_t kMaxQuotedBytes = 200;

// In double quotes, with anything but printable UTF-8 escaped.
std::string QuoteBytes(std::string_view bytes);

// Whether `bytes` are UTF-8 without control or invisible characters.
bool IsPrintable(std::string_view bytes);

// Human-readable and rounded, such as "1.5 GiB".
std::string FormatSize(std::uint64_t bytes);

}  // namespace larder
