// Calls on upstream.sock, a SOCK_STREAM socket. They take a network round trip, so they bypass the
// ring: each waiting thread has its own socket and blocks no other thread.
//
// The client sends one call, then reads a response for each request, in order. Closing the socket
// cancels the writes that the daemon has not yet forwarded.
#pragma once

#include <cstdint>

#include "proto/base/limits.h"
#include "proto/ipc/request.h"

namespace larder {

inline constexpr std::uint32_t kMaxCallRequests = 256;
// Only a call with a single write may be larger.
inline constexpr std::uint32_t kMaxCallBytes = 256 * kKiB;

enum class CallKind : std::uint32_t { kValues, kTtls, kWrites };

// Followed by the requests: each a RequestHeader, the key and the value, without padding. A read
// uses only the key.
struct CallHeader {
  CallKind kind;
  std::uint32_t request_count;
  std::uint64_t bytes;
};

enum class CallError : std::uint8_t {
  kNone,
  kUpstream,  // The upstream is unreachable or rejected the request. Nothing was changed.
  kOutcomeUnknown,
  kWrongType,
  kUnsupported,
  kDenied,  // The caller lacks the permission.
  kOutOfMemory,
  kNotMirrored,
};

// Followed by `size` bytes: the value, or the error message.
struct ResponseHeader {
  std::int64_t number = 0;  // A write's result, or a TTL in milliseconds with -1 for none.
  std::uint32_t size = 0;
  Status status = Status::kOk;
  CallError error = CallError::kNone;
  std::uint16_t unused = 0;
};
static_assert(sizeof(CallHeader) == 16 && sizeof(ResponseHeader) == 16);

}  // namespace larder
