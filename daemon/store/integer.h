#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "proto/base/parsing.h"

namespace larder {

// Accepts only canonical decimal text: no spaces, plus sign or leading zeroes.
inline std::optional<std::int64_t> ParseInteger(std::string_view text) {
  const std::optional<std::int64_t> number = ParseNumber<std::int64_t>(text);
  if (number && text != "0" && text[text[0] == '-' ? 1 : 0] == '0') return std::nullopt;
  return number;
}

}  // namespace larder
