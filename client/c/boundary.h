// Argument validation and error translation for the C API.
#pragma once

#include <larder/client.h>
#include <larder/larder.h>

#include <exception>
#include <string>
#include <string_view>
#include <variant>

#include "proto/base/limits.h"

// NOLINTBEGIN(readability-identifier-naming): the C API names these.
struct larder_client {
  larder::Client client;
};

struct larder_value {
  std::variant<larder::View, std::string> bytes;
};

struct larder_output {
  std::string bytes;
  bool incomplete = false;  // An append failed, so the value must not be stored.
};
// NOLINTEND(readability-identifier-naming)

namespace larder::c {

// Thrown on invalid input, and caught by TranslateExceptions.
struct InputError {
  larder_status status;
  const char* message;
};

// The result of larder_last_error. Recording a literal takes one store, so a miss stays cheap.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local const char* last_error;

inline larder_status ReportStatus(larder_status status, const char* literal) {
  last_error = literal;
  return status;
}
inline larder_status ReportMiss() { return ReportStatus(LARDER_NOT_FOUND, "no such key"); }
larder_status ReportStatus(const Error& error) noexcept;
larder_status ReportStatus(const std::exception& error) noexcept;

template <typename T>
larder_status ReportStatus(const Result<T>& result) {
  return result ? LARDER_OK : ReportStatus(result.error());
}

larder_status ToStatus(ErrorCode code);

template <typename Body>
[[gnu::always_inline]] inline larder_status TranslateExceptions(Body body) {
  try {
    return body();
  } catch (const InputError& error) {
    return ReportStatus(error.status, error.message);
  } catch (const std::exception& error) {
    return ReportStatus(error);
  }
}

[[noreturn]] void ThrowInputError(larder_status status, const char* message);

inline void CheckArgument(bool condition, const char* message) {
  if (!condition) [[unlikely]] {
    ThrowInputError(LARDER_INVALID_ARGUMENT, message);
  }
}

inline auto& GetClient(auto* handle) {
  CheckArgument(handle != nullptr, "the client is null: it was closed, or larder_open failed");
  return handle->client;
}

inline std::string_view ToBytes(const void* data, std::size_t size) {
  CheckArgument(data != nullptr || size == 0, "a pointer is null although its size is not 0");
  return {static_cast<const char*>(data), size};
}

inline std::string_view ToKey(const void* data, std::size_t size) {
  if (size > kMaxKeyBytes) [[unlikely]] {
    ThrowInputError(LARDER_TOO_LARGE, "the key is longer than 65535 bytes; shorten or hash it");
  }
  return ToBytes(data, size);
}

inline std::optional<std::chrono::milliseconds> ToTtl(std::int64_t ttl_ms) {
  CheckArgument(ttl_ms >= 0, "a TTL cannot be negative; give LARDER_NO_EXPIRY, or delete the key");
  if (ttl_ms == LARDER_NO_EXPIRY) return std::nullopt;
  return std::chrono::milliseconds(ttl_ms);
}

// Validates the output parameter `handle`, sets `*handle` to null, and returns a reference to it.
template <typename Handle>
Handle*& ClearHandle(Handle** handle) {
  CheckArgument(handle != nullptr, "the pointer that should receive the handle is null");
  return *handle = nullptr;
}

template <typename T>
void SetOutput(T* optional_result, std::type_identity_t<T> value) {
  if (optional_result != nullptr) *optional_result = value;
}

}  // namespace larder::c
