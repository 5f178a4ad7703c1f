// Client::Open and the write methods.
#include <larder/client.h>

#include "client/connection/errors.h"
#include "client/connection/wait_control.h"
#include "client/operations/state.h"
#include "client/operations/writer.h"
#include "proto/ipc/directory.h"

namespace larder {
namespace {

Result<void> DiscardValue(Result<std::int64_t> result) {
  if (result) return {};
  return Fail(std::move(result.error()));
}

}  // namespace

Result<Client> Client::Open(const std::filesystem::path& dir, const OpenOptions& options) {
  if (options.timeout.count() <= 0) {
    return Fail({ErrorCode::kInvalidArgument, "the timeout must be at least 1 ms"});
  }
  try {
    auto state = std::make_shared<State>(ResolveDirectory(dir), options);
    Connection& connection = state->connection;
    // No lock is needed: the connection is not shared yet.
    Result<void> connected = connection.Establish(ReadClockNs() + connection.timeout_ns());
    if (!connected &&
        !(options.daemon_optional && connected.error().code == ErrorCode::kUnavailable)) {
      return Fail(std::move(connected.error()));
    }
    return Client(std::move(state));
  } catch (const std::system_error& error) {
    return Fail({ErrorCode::kUnavailable, error.what()});
  }
}

Client::Client(std::shared_ptr<State> state) : state_(std::move(state)) {}
Client::Client(Client&& other) noexcept = default;
Client& Client::operator=(Client&& other) noexcept = default;
Client::~Client() = default;

Result<void> Client::Set(std::string_view key, std::string_view value, const SetOptions& options) {
  return DiscardValue(ApplyWrite(state_->connection, Write::Set(key, value, options)));
}

Result<void> Client::CompareAndSwap(std::string_view key, std::string_view value, CasToken token,
                                    const SetOptions& options) {
  return DiscardValue(
      ApplyWrite(state_->connection, Write::CompareAndSwap(key, value, token, options)));
}

Result<bool> Client::Delete(std::string_view key) {
  return ApplyWrite(state_->connection, Write::Delete(key)).map([](std::int64_t deleted) {
    return deleted != 0;
  });
}

Result<std::uint64_t> Client::DeletePrefix(std::string_view prefix) {
  if (const MirrorScope* scope = state_->connection.mirror_scope();
      scope != nullptr && scope->OverlapsPrefix(prefix)) {
    return Fail(MakeMirroredKeyError(
        "deleting by prefix",
        "delete them one by one, or drop this host's copies with larder flush"));
  }
  Write batch{ToWriteKind(Op::kDeletePrefix), prefix};
  std::uint64_t deleted = 0;
  std::int64_t next_check_ns = ReadClockNs() + kNsPerMs;
  do {
    Result<std::int64_t> response = ApplyIdempotentWrite(state_->connection, batch);
    if (!response) {
      if (batch.operand != 0) response.error() = MakePartialDeleteError(response.error(), deleted);
      return Fail(std::move(response.error()));
    }
    deleted += *response >> kScanTokenBits;
    batch.operand = *response & ((std::int64_t{1} << kScanTokenBits) - 1);
    state_->connection.YieldToLockWaiters();
    // No batch waits long enough to sleep, so check for cancellation periodically.
    if (batch.operand != 0 && ReadClockNs() >= next_check_ns) {
      if (!WaitControl::MaySleep())
        return Fail(MakePartialDeleteError(MakeInterruptedError(), deleted));
      next_check_ns = ReadClockNs() + WaitControl::kMaxSleepNs;
    }
  } while (batch.operand != 0);
  return deleted;
}

Result<std::int64_t> Client::Increment(std::string_view key, std::int64_t delta,
                                       const IncrementOptions& options) {
  return ApplyWrite(state_->connection, Write::Increment(key, delta, options));
}

Result<void> Client::Expire(std::string_view key, std::chrono::milliseconds ttl) {
  return DiscardValue(ApplyWrite(state_->connection, Write::Expire(key, ttl)));
}

Result<void> Client::Persist(std::string_view key) {
  return DiscardValue(ApplyWrite(state_->connection, Write::Persist(key)));
}

Result<std::int64_t> Client::ApplyOne(const Write& write) {
  return ApplyWrite(state_->connection, write);
}

std::vector<Result<std::int64_t>> Client::Apply(std::span<const Write> writes) {
  std::vector<Result<std::int64_t>> results(writes.size());
  ApplyWrites(state_->connection, writes, results);
  return results;
}

Result<void> Client::Post(const Write& write) { return PostWrite(state_->connection, write); }

FlushReport Client::Flush() { return FlushPostedWrites(state_->connection); }

}  // namespace larder
