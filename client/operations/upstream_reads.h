// Upstream reads after a local miss. They miss immediately for a key that is not mirrored, and set
// the error that Client::ReadError returns.
#pragma once

#include <larder/client.h>

#include "client/connection/connection.h"

namespace larder {

// A miss leaves `value` empty.
bool FetchFromUpstream(Connection& connection, std::string_view key, std::string& value);
std::optional<std::size_t> FetchFromUpstream(Connection& connection, std::string_view key,
                                             ValueSink& sink);
// Fetches the `results` that are misses, and returns the number of new hits.
std::size_t FetchFromUpstream(Connection& connection, std::span<const std::string_view> keys,
                              std::span<Fetched> results);
// Always queries the upstream, because a mirrored entry may expire before its original.
std::optional<std::chrono::milliseconds> FetchTtl(Connection& connection, std::string_view key);
// Sets the read error if every key with `prefix` is mirrored, and clears it otherwise.
void SetScanError(Connection& connection, std::string_view prefix);

}  // namespace larder
