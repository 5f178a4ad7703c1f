#include "client/operations/upstream_reads.h"

#include "client/connection/errors.h"
#include "client/operations/read_context.h"
#include "client/operations/state.h"
#include "client/operations/upstream_call.h"

namespace larder {
namespace {

// A raw pointer, so that reads remain valid in the destructor of another thread-local.
constinit thread_local Error* read_error = nullptr;

void ClearReadError() { delete std::exchange(read_error, nullptr); }

void SetReadError(Error error) {
  struct ClearAtExit {
    ~ClearAtExit() { ClearReadError(); }
  };
  thread_local const ClearAtExit at_exit;
  if (read_error == nullptr) read_error = new Error(std::move(error));
}

// Clears the thread's read error, and returns the mirror scope. Null if there is no upstream.
const MirrorScope* BeginUpstreamRead(const Connection& connection) {
  const MirrorScope* const scope = connection.mirror_scope();
  if (scope != nullptr) ClearReadError();
  return scope;
}

bool NeedsUpstreamRead(Connection& connection, const MirrorScope& scope, std::string_view key) {
  return key.size() <= kMaxKeyBytes && scope.ContainsKey(key) &&
         !ReadContext(connection).IsKnownAbsent(key);
}

UpstreamRequest MakeReadRequest(std::string_view key) {
  return {{.key_size = static_cast<std::uint16_t>(key.size())}, key};
}

// Records the error and returns true, unless `response` is a value or a miss.
bool RecordFailure(Result<UpstreamResponse>& response) {
  if (response || response.error().code == ErrorCode::kNotFound) return false;
  SetReadError(std::move(response.error()));
  return true;
}

std::vector<Result<UpstreamResponse>> SendReadRequests(Connection& connection, CallKind kind,
                                                       std::span<const UpstreamRequest> requests) {
  std::vector<Result<UpstreamResponse>> responses =
      CallUpstream(connection, kind, requests).results;
  // A WaitObserver may have run other reads on this thread meanwhile.
  ClearReadError();
  return responses;
}

std::optional<UpstreamResponse> SendReadRequest(Connection& connection, CallKind kind,
                                                std::string_view key) {
  const MirrorScope* const scope = BeginUpstreamRead(connection);
  if (scope == nullptr || !NeedsUpstreamRead(connection, *scope, key)) return std::nullopt;
  const UpstreamRequest request = MakeReadRequest(key);
  Result<UpstreamResponse> response =
      std::move(SendReadRequests(connection, kind, {&request, 1}).front());
  if (response) return std::move(*response);
  RecordFailure(response);
  return std::nullopt;
}

}  // namespace

bool FetchFromUpstream(Connection& connection, std::string_view key, std::string& value) {
  std::optional<UpstreamResponse> response = SendReadRequest(connection, CallKind::kValues, key);
  // Copies if the capacity suffices, so that the caller keeps its buffer.
  if (response && response->value.size() > value.capacity()) {
    value.swap(response->value);
  } else {
    value.assign(response ? response->value : std::string_view());
  }
  return response.has_value();
}

std::optional<std::size_t> FetchFromUpstream(Connection& connection, std::string_view key,
                                             ValueSink& sink) {
  const std::optional<UpstreamResponse> response =
      SendReadRequest(connection, CallKind::kValues, key);
  if (!response) return std::nullopt;
  const std::string& value = response->value;
  if (char* const buffer = sink.Reserve(value.size())) value.copy(buffer, value.size());
  return value.size();
}

std::size_t FetchFromUpstream(Connection& connection, std::span<const std::string_view> keys,
                              std::span<Fetched> results) {
  const MirrorScope* const scope = BeginUpstreamRead(connection);
  if (scope == nullptr) return 0;
  std::vector<UpstreamRequest> requests;
  std::vector<Fetched*> missed;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (results[i].hit || !NeedsUpstreamRead(connection, *scope, keys[i])) continue;
    requests.push_back(MakeReadRequest(keys[i]));
    missed.push_back(&results[i]);
  }
  std::vector<Result<UpstreamResponse>> responses =
      SendReadRequests(connection, CallKind::kValues, requests);
  std::size_t hits = 0;
  for (std::size_t i = 0; i < responses.size(); ++i) {
    missed[i]->failed = RecordFailure(responses[i]);
    if (!responses[i]) continue;
    *missed[i] = {true, std::move(responses[i]->value)};
    ++hits;
  }
  return hits;
}

std::optional<std::chrono::milliseconds> FetchTtl(Connection& connection, std::string_view key) {
  const std::optional<UpstreamResponse> response =
      SendReadRequest(connection, CallKind::kTtls, key);
  if (!response) return std::nullopt;
  if (response->number < 0) return Client::kNoExpiry;
  return std::chrono::milliseconds(std::max<std::int64_t>(response->number, 1));
}

void SetScanError(Connection& connection, std::string_view prefix) {
  const MirrorScope* const scope = BeginUpstreamRead(connection);
  if (scope == nullptr || !scope->ContainsKey(prefix)) return;
  SetReadError(MakeMirroredKeyError("a scan", "run SCAN on the upstream"));
}

std::optional<Error> Client::ReadError() const {
  if (state_->connection.mirror_scope() == nullptr || read_error == nullptr) return std::nullopt;
  return *read_error;
}

bool Client::IsMirrored(std::string_view key) const { return state_->connection.IsMirrored(key); }

}  // namespace larder
