#pragma once

#include <format>
#include <ranges>
#include <string>
#include <string_view>

namespace larder {

// std::vformat, compiled once.
std::string FormatArguments(std::string_view format, std::format_args arguments);

// std::format. In C++23 mode libstdc++ instantiates every standard formatter in each source file
// that calls that directly, which adds 100 KB of code and triples the file's compile time.
template <typename... Arguments>
std::string FormatText(std::format_string<Arguments...> format, Arguments&&... arguments) {
  return FormatArguments(format.get(), std::make_format_args(arguments...));
}

std::string JoinStrings(const std::ranges::input_range auto& strings, std::string_view separator) {
  return strings | std::views::join_with(separator) | std::ranges::to<std::string>();
}

}  // namespace larder
