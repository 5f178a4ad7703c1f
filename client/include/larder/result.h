#pragma once

#include <string>
#include <tl/expected.hpp>

namespace larder {

// Unless a code says otherwise, the call that returned it changed nothing.
enum class ErrorCode {
  kInvalidArgument = 1,
  kNotFound,          // The key is absent, and the operation needs it.
  kExists,            // The key is present, and the operation needs it absent.
  kConflict,          // The entry was written after its token was read, or the lease has ended.
  kNotAnInteger,      // The stored value is not a decimal 64-bit integer.
  kOverflow,          // The result does not fit a 64-bit integer.
  kTooLarge,          // The key or value can never fit.
  kOutOfMemory,       // The cache is full and its policy may evict nothing more.
  kPermissionDenied,  // This user or this Client lacks the permission.
  kUnavailable,       // No daemon accepted the request within the timeout.
  kOutcomeUnknown,    // The daemon died or stalled mid-request: applied fully or not at all.
  kIncompatible,      // The daemon uses another layout version.
  kInterrupted,       // A WaitObserver cancelled the call.
  kLoaderFailed,      // For loaders to report their own failures.
  kUpstreamFailed,    // The upstream is unreachable, or rejected the credentials or the command.
  kWrongType,         // The upstream key is not a string.
  kUnsupported,       // The operation is not supported for a mirrored key.
};

struct Error {
  ErrorCode code;
  std::string message;  // The human-readable cause and remedy.
};

// Holds a T or an Error, like std::expected. Converts to true on success.
template <typename T>
using Result = tl::expected<T, Error>;

}  // namespace larder
