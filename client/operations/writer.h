#pragma once

#include <larder/result.h>
#include <larder/write.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "client/connection/connection.h"

namespace larder {

// `extra_remedy` is appended to the error message.
inline std::optional<Error> ValidateTtl(std::optional<std::chrono::milliseconds> ttl,
                                        const char* extra_remedy = "") {
  if (!ttl || ttl->count() > 0) return std::nullopt;
  return Error{ErrorCode::kInvalidArgument,
               std::string("a TTL must be at least 1 ms; omit it for no expiry") + extra_remedy};
}

// Applies `writes` in order and stores one result for each.
//
// The timeout applies to each wait, so a long batch or value that makes progress never times out. A
// request is resent to another daemon only if the first provably never started it.
void ApplyWrites(Connection& connection, std::span<const Write> writes,
                 std::span<Result<std::int64_t>> results);

inline Result<std::int64_t> ApplyWrite(Connection& connection, const Write& write) {
  Result<std::int64_t> result;
  ApplyWrites(connection, {&write, 1}, {&result, 1});
  return result;
}

// ApplyWrite, with retries if the daemon dies during the request. `write` must be idempotent.
Result<std::int64_t> ApplyIdempotentWrite(Connection& connection, const Write& write);

// As Client::Post and Client::Flush.
Result<void> PostWrite(Connection& connection, const Write& write);
FlushReport FlushPostedWrites(Connection& connection);

// Lets a Write carry an internal operation.
constexpr Write::Kind ToWriteKind(Op op) { return static_cast<Write::Kind>(op); }

}  // namespace larder
