// The client side of proto/ipc/upstream_call.h.
#pragma once

#include <larder/result.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/connection/connection.h"
#include "proto/ipc/upstream_call.h"

namespace larder {

struct UpstreamRequest {
  RequestHeader header;
  std::string_view key;
  std::string_view value;
};

struct UpstreamResponse {
  std::int64_t number = 0;
  std::string value;
};

struct UpstreamResponses {
  std::vector<Result<UpstreamResponse>> results;  // An absent key is kNotFound.
  std::optional<Error> fatal_error;               // Set if no further requests should be sent.
};

// Returns one response per request, using as few calls as possible. Holds no lock while it waits.
// Writes wait for a restarting daemon, and reads do not.
UpstreamResponses CallUpstream(Connection& connection, CallKind kind,
                               std::span<const UpstreamRequest> requests);

}  // namespace larder
