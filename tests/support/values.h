// Self-verifying values: CheckValue rejects one that is torn, truncated or belongs to another key.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace larder::test {

inline constexpr std::size_t kMinCheckedValueSize = 16;

// Every byte depends on the three arguments. `size` must be at least kMinCheckedValueSize.
std::string MakeValue(std::string_view key, std::uint64_t version, std::size_t size);

// Returns the version, if `value` equals a result of MakeValue for `key`.
std::optional<std::uint64_t> CheckValue(std::string_view key, std::string_view value);

}  // namespace larder::test
