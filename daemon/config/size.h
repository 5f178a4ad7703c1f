#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "proto/base/limits.h"

namespace larder {

// Parses "4096", "100mb", "1.5 GB" or "512MiB". As in Redis, k, m and g are powers of 1000 and kb,
// mb and gb powers of 1024. A fraction needs a unit above bytes, and is rounded down.
std::optional<std::uint64_t> ParseSize(std::string_view text);

}  // namespace larder
