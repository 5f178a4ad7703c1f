// Client::GetOrCompute and its steps.
#include <larder/client.h>

#include <algorithm>
#include <limits>
#include <thread>
#include <utility>

#include "client/connection/errors.h"
#include "client/connection/wait_control.h"
#include "client/operations/read_context.h"
#include "client/operations/state.h"
#include "client/operations/writer.h"

namespace larder {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kMaxGrace(std::numeric_limits<std::uint32_t>::max());
constexpr std::chrono::microseconds kMinRetryDelay(200);
constexpr std::chrono::microseconds kMaxRetryDelay(WaitControl::kMaxSleepNs / kNsPerUs);

// After one failure a single waiter retries, which protects the data source from a transient
// error. After this many, all of them run their loaders, so that their latencies do not add up.
constexpr int kMaxFailedLoaders = 2;
// Bounds the error of a lease's age, which the daemon measures with a coarse clock.
constexpr milliseconds kLeaseAgeTolerance(10);

// Relaxed: the ids only have to be unique.
constinit std::atomic<std::int64_t> next_lease_id{0};

std::optional<Error> ValidateOptions(const ComputeOptions& options) {
  const auto invalid = [](const char* message) {
    return Error{ErrorCode::kInvalidArgument, message};
  };
  if (std::optional<Error> error = ValidateTtl(options.ttl)) return error;
  if (!(options.ttl_jitter >= 0 && options.ttl_jitter < 1)) {
    return invalid("ttl_jitter must be at least 0 and below 1; 0.1 shortens TTLs by up to 10%");
  }
  if (options.grace.count() < 0 || options.grace > kMaxGrace) {
    return invalid("the grace period must be from 0 to 49 days");
  }
  if (!options.ttl && (options.grace.count() != 0 || options.ttl_jitter != 0)) {
    return invalid("grace and ttl_jitter apply to a TTL; set ttl, or omit them");
  }
  if (options.time_limit.count() <= 0) return invalid("time_limit must be at least 1 ms");
  return std::nullopt;
}

std::optional<milliseconds> ComputeJitteredTtl(const ComputeOptions& options) {
  if (options.ttl_jitter == 0) return options.ttl;
  constexpr std::uint32_t kSteps = 1U << 20;
  const double fraction =
      options.ttl_jitter * ReaderThreadState::GetCurrent().random().NextBelow(kSteps) / kSteps;
  return *options.ttl - std::chrono::duration_cast<milliseconds>(*options.ttl * fraction);
}

// Reads the value if it is live, or within both `grace` and the grace that it was stored with.
std::optional<Attempt::Outcome> ReadWithinGrace(Connection& connection, std::string_view key,
                                                ValueSink& sink, milliseconds grace) {
  const ReadContext reader(connection);
  if (reader.mapping() == nullptr) return std::nullopt;
  const std::int64_t now_ms = reader.mapping()->GetTimeMs();
  EntryHeader header;
  const char* entry = nullptr;
  const auto is_expired = [&](Deadline deadline) {
    return HasPassed(deadline,
                     now_ms - std::min(grace, milliseconds(header.LoadGraceMs(entry))).count());
  };
  const SlotId id = reader.mapping()->RunLookup([&](const SegmentView& segment) {
    return LookUpKey(
        segment, reader.slot(), key, segment.HashKey(key), header, is_expired,
        [&](std::size_t size) { return sink.Reserve(size); },
        [&](SlotId /*id*/, Slot slot) { entry = segment.base + slot.offset(); });
  });
  if (id == kNoSlot) return std::nullopt;
  return HasPassed(header.deadline, now_ms) ? Attempt::Outcome::kStale : Attempt::Outcome::kHit;
}

void PostLeaseRelease(Connection& connection, std::string_view key, std::int64_t lease_id) {
  (void)PostWrite(connection,
                  {.kind = ToWriteKind(Op::kReleaseLease), .key = key, .operand = lease_id});
}

Result<std::int64_t> RequestLease(Connection& connection, std::string_view key,
                                  std::int64_t lease_id, const ComputeOptions& options) {
  Result<std::int64_t> response =
      ApplyIdempotentWrite(connection, {.kind = ToWriteKind(Op::kAcquireLease),
                                        .key = key,
                                        .options = {.ttl = options.time_limit},
                                        .operand = lease_id,
                                        .initial = options.grace.count()});
  if (response || response.error().code != ErrorCode::kOutcomeUnknown) return response;
  PostLeaseRelease(connection, key, lease_id);
  return Fail(connection.MakeWaitError());
}

// The age of one lease only grows, so a lower age means that another caller now holds the key.
// That is a failure unless the previous lease may have reached `time_limit` and still be running.
void RecordLeaseAge(WaitState& state, std::int64_t lease_age_ms, std::int64_t step_time_ms,
                    milliseconds time_limit) {
  if (lease_age_ms < state.lease_age_ms) {
    const std::int64_t elapsed_ms = ReadClockNs() / kNsPerMs - state.step_time_ms;
    const milliseconds previous_duration(state.lease_age_ms + elapsed_ms - lease_age_ms);
    if (previous_duration + kLeaseAgeTolerance < time_limit) ++state.failed_loader_count;
  }
  state.has_waited = true;
  state.lease_age_ms = lease_age_ms;
  state.step_time_ms = step_time_ms;
}

// Registers a running loader in its thread's list.
class LoaderScope {
 public:
  LoaderScope(const Connection& connection, std::string_view key)
      : directory_(connection.dir()), key_(key), outer_(std::exchange(innermost, this)) {}
  LoaderScope(const LoaderScope&) = delete;
  ~LoaderScope() {
    // Fibers of one thread may leave their scopes in any order.
    LoaderScope** link = &innermost;
    while (*link != nullptr && *link != this) link = &(*link)->outer_;
    if (*link != nullptr) *link = outer_;
  }

  // Whether this thread is inside a loader of `key`, through any Client of the same cache.
  static bool IsActive(const Connection& connection, std::string_view key) {
    for (const LoaderScope* scope = innermost; scope != nullptr; scope = scope->outer_) {
      if (scope->key_ == key && scope->directory_ == connection.dir()) return true;
    }
    return false;
  }

 private:
  static inline constinit thread_local LoaderScope* innermost = nullptr;

  const std::filesystem::path directory_;
  const std::string_view key_;
  LoaderScope* outer_;
};

class StringSink final : public ValueSink {
 public:
  explicit StringSink(std::string& value) : value_(value) {}

  char* Reserve(std::size_t size) override {
    value_.resize(size);
    return value_.data();
  }

 private:
  std::string& value_;
};

}  // namespace

struct Lease::Grant {
  std::weak_ptr<Connection> connection;
  std::string key;
  std::int64_t lease_id;
  std::optional<milliseconds> ttl;
  std::optional<Error> unavailable_error;  // Set if no daemon was available to grant a lease.
};

Lease::Lease() = default;
Lease::Lease(Lease&& other) noexcept = default;
Lease::~Lease() { Abandon(); }

Lease& Lease::operator=(Lease&& other) noexcept {
  if (this != &other) Abandon();
  grant_ = std::move(other.grant_);
  return *this;
}

Result<void> Lease::Finish(std::string_view value) {
  const std::shared_ptr<Connection> connection = grant_ ? grant_->connection.lock() : nullptr;
  Result<std::int64_t> stored;
  if (!connection || grant_->unavailable_error) {
    stored = Fail(connection ? *grant_->unavailable_error
                             : MakeReplyError({.status = Status::kLeaseEnded}));
  } else {
    stored = ApplyWrite(
        *connection,
        {ToWriteKind(Op::kSetUnderLease), grant_->key, value, {grant_->ttl}, grant_->lease_id});
  }
  if (!stored) {
    Abandon();
    return Fail(std::move(stored.error()));
  }
  grant_.reset();
  return {};
}

void Lease::Abandon() {
  const std::unique_ptr<Grant> grant = std::move(grant_);
  if (!grant || grant->unavailable_error) return;
  if (const auto connection = grant->connection.lock()) {
    PostLeaseRelease(*connection, grant->key, grant->lease_id);
  }
}

Result<Attempt> Client::TryCompute(std::string_view key, ValueSink& sink,
                                   const ComputeOptions& options, WaitState wait_state) {
  if (std::optional<Error> error = ValidateOptions(options)) return Fail(std::move(*error));
  if (state_->connection.IsMirrored(key)) {
    return Fail(
        MakeMirroredKeyError("computing a value once", "use Get, then Set with OnlyIf::kAbsent"));
  }
  Connection& connection = state_->connection;
  EntryHeader header;
  if ((!wait_state.has_waited || ReadContext(connection).Find(key, header)) && GetInto(key, sink)) {
    return Attempt{Attempt::Outcome::kHit};
  }

  const std::int64_t lease_id = next_lease_id.fetch_add(1, std::memory_order_relaxed);
  const std::int64_t step_time_ms = ReadClockNs() / kNsPerMs;
  Result<std::int64_t> response = RequestLease(connection, key, lease_id, options);
  if (response != kLeaseGranted) {
    if (WaitControl::IsCancelled()) return Fail(connection.MakeWaitError());
    const milliseconds grace = wait_state.accepts_stale ? options.grace : milliseconds(0);
    if (const auto found = ReadWithinGrace(connection, key, sink, grace)) return Attempt{*found};
    if (response) {
      RecordLeaseAge(wait_state, std::max<std::int64_t>(*response, 0), step_time_ms,
                     options.time_limit);
      if (wait_state.failed_loader_count >= kMaxFailedLoaders) {
        return Attempt{Attempt::Outcome::kLeased};
      }
      // The wait adds at most an eighth to the loader's time.
      const std::chrono::microseconds lease_age = milliseconds(*response);
      return Attempt{.outcome = Attempt::Outcome::kWait,
                     .retry_after = std::clamp(lease_age / 8, kMinRetryDelay, kMaxRetryDelay),
                     .wait_state = wait_state};
    }
    if (response.error().code != ErrorCode::kUnavailable || !connection.daemon_optional()) {
      return Fail(std::move(response.error()));
    }
  }
  Attempt attempt{Attempt::Outcome::kLeased};
  attempt.lease.grant_ = std::make_unique<Lease::Grant>(
      std::shared_ptr<Connection>(state_, &connection), std::string(key), lease_id,
      ComputeJitteredTtl(options),
      response ? std::nullopt : std::optional(std::move(response.error())));
  return attempt;
}

Result<Computed> Client::GetOrCompute(std::string_view key, const Loader& loader,
                                      const ComputeOptions& options) {
  if (!loader) return Fail({ErrorCode::kInvalidArgument, "the loader is empty; pass a function"});
  Computed computed;
  StringSink sink(computed.value);
  for (WaitState wait_state;;) {
    Result<Attempt> attempt = TryCompute(key, sink, options, wait_state);
    if (!attempt) return Fail(std::move(attempt.error()));
    switch (attempt->outcome) {
      case Attempt::Outcome::kHit:
        return computed;
      case Attempt::Outcome::kStale:
        computed.source = Computed::Source::kStale;
        return computed;
      case Attempt::Outcome::kWait:
        if (LoaderScope::IsActive(state_->connection, key)) break;
        wait_state = attempt->wait_state;
        if (!WaitControl::MaySleep()) return Fail(state_->connection.MakeWaitError());
        std::this_thread::sleep_for(attempt->retry_after);
        continue;
      case Attempt::Outcome::kLeased:
        break;
    }
    const LoaderScope scope(state_->connection, key);
    Result<std::string> value = loader();
    if (!value) return Fail(std::move(value.error()));
    computed = {std::move(*value), Computed::Source::kLoader};
    if (Result<void> stored = attempt->lease.Finish(computed.value); !stored) {
      computed.store_error = std::move(stored.error());
    }
    return computed;
  }
}

}  // namespace larder
