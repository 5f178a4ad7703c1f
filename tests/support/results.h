#pragma once

#include <larder/result.h>

#include <optional>

namespace larder::test {

// Returns nullopt on success.
template <typename T>
std::optional<ErrorCode> GetErrorCode(const Result<T>& result) {
  return result ? std::nullopt : std::optional(result.error().code);
}

}  // namespace larder::test
