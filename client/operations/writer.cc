#include "client/operations/writer.h"

#include <algorithm>

#include "client/connection/errors.h"
#include "client/connection/wait_control.h"
#include "client/operations/upstream_call.h"
#include "proto/base/fault_point.h"

namespace larder {
namespace {

using WaitStatus = RingWriter::WaitStatus;

// Several chunks fit the ring, so that both processes copy concurrently.
constexpr std::size_t kChunkBytes = 32 * kKiB - kCacheLine;

static_assert(static_cast<Op>(Write::Kind::kSetFrequency) == Op::kSetFrequency);

std::optional<Error> ValidateWrite(const Write& write) {
  if (write.key.size() > kMaxKeyBytes) return MakeKeyTooLargeError(write.key.size());
  if (write.value.size() > kMaxValueBytes) {
    return Error{ErrorCode::kTooLarge, "the value has " + std::to_string(write.value.size()) +
                                           " bytes and the limit is 512 MiB; split it across keys"};
  }
  if (auto error = ValidateTtl(write.options.ttl, ", or delete the key")) return error;
  if (write.options.ttl && write.options.keep_ttl && write.kind != Write::Kind::kIncrement) {
    return Error{ErrorCode::kInvalidArgument,
                 "ttl and keep_ttl are mutually exclusive; set only one"};
  }
  if (write.kind == Write::Kind::kSetIdleTime && write.operand < 0) {
    return Error{ErrorCode::kInvalidArgument, "an idle time cannot be negative"};
  }
  return std::nullopt;
}

RequestHeader MakeRequestHeader(const Write& write) {
  const SetOptions& options = write.options;
  const unsigned flags = (options.only_if == OnlyIf::kAbsent ? kOnlyIfAbsent : 0) |
                         (options.only_if == OnlyIf::kPresent ? kOnlyIfPresent : 0) |
                         (options.keep_ttl ? kKeepTtl : 0);
  return {.op = static_cast<Op>(write.kind),
          .flags = static_cast<std::uint8_t>(flags),
          .key_size = static_cast<std::uint16_t>(write.key.size()),
          .value_size = static_cast<std::uint32_t>(write.value.size()),
          .ttl_ms = options.ttl ? options.ttl->count() : 0,
          .operand = write.operand,
          .extra = write.initial};
}

std::uint64_t GetRequestSize(const Write& write) {
  return ComputeRequestBytes(write.key.size(), write.value.size());
}

Result<std::int64_t> ToResult(const Reply& reply) {
  if (reply.status == Status::kOk) return reply.number;
  return Fail(MakeReplyError(reply));
}

// The ring writes of one Client call.
class WriteCall {
 public:
  WriteCall(Connection& connection, std::span<const Write> writes,
            std::span<Result<std::int64_t>> results)
      : connection_(connection), writes_(writes), results_(results) {}

  void Run() {
    ResetDeadline();
    const std::unique_lock lock = connection_.Lock();
    if (!lock || (connection_.posted_writes().has_pending() && !WaitForPostedWrites()))
        [[unlikely]] {
      return FailRemainingWrites(lock ? MakeWaitError() : connection_.GetLockError());
    }
    while (!writes_.empty()) {
      if (const std::optional<Error> validation_error = ValidateWrite(writes_.front())) {
        FailWrites(1, *validation_error);
      } else if (const std::optional<Error> connect_error = Connect()) {
        FailRemainingWrites(*connect_error);
      } else {
        in_flight_count_ = 0;
        const WaitStatus status =
            GetRequestSize(writes_.front()) <= kMaxPayloadBytes ? SendFrame() : SendStaged();
        if (status != WaitStatus::kDone) HandleWaitFailure(status);
      }
    }
  }

  // After Run: set if no further writes should be sent.
  const std::optional<Error>& fatal_error() const { return fatal_error_; }

  // Sends the single write, which must be valid and fit a frame, and registers it in PostedWrites.
  Result<void> Post() {
    ResetDeadline();
    const std::unique_lock lock = connection_.Lock();
    if (!lock) return Fail(connection_.GetLockError());
    const Write& write = writes_.front();
    while (true) {
      if (std::optional<Error> error = Connect()) return Fail(std::move(*error));
      const WaitStatus status = ring().BeginFrame(GetRequestSize(write), deadline_ns_);
      if (status == WaitStatus::kDone) break;
      if (status == WaitStatus::kTimedOut) return Fail(MakeWaitError());
      connection_.Drop();
    }
    connection_.posted_writes().RecordResults(ring());
    RequestHeader header = MakeRequestHeader(write);
    header.flags |= kPosted;
    const std::uint64_t start = ring().sent();
    ring().AddRequest(header, write.key, write.value);
    ring().SendFrame();
    connection_.posted_writes().AddFrame(ring(), start);
    if (ring().is_disconnected()) connection_.Drop();
    return {};
  }

  // Returns false if posted writes are still pending at the timeout.
  bool Drain() {
    ResetDeadline();
    const std::unique_lock lock = connection_.Lock();
    return lock && (!connection_.posted_writes().has_pending() || WaitForPostedWrites());
  }

  FlushReport Flush() {
    ResetDeadline();
    const std::unique_lock lock = connection_.Lock();
    if (!lock) return {.unfinished = connection_.GetLockError()};
    PostedWrites& posted = connection_.posted_writes();
    if (posted.has_pending() && !WaitForPostedWrites()) {
      if (WaitControl::IsCancelled()) return {.unfinished = MakeWaitError()};
      posted.CancelPending(ring(), connection_.dir(), MakeWaitError());
    }
    return posted.TakeReport();
  }

 private:
  RingWriter& ring() { return connection_.ring(); }
  Error MakeWaitError() const { return connection_.MakeWaitError(); }

  // The coarse clock is cheaper. The extra 10 ms covers its lag, so the timeout never fires early.
  void ResetDeadline() {
    deadline_ns_ = ReadClockNs(CLOCK_MONOTONIC_COARSE) + connection_.timeout_ns() + 10 * kNsPerMs;
  }

  void Advance(std::size_t count) {
    writes_ = writes_.subspan(count);
    results_ = results_.subspan(count);
  }

  void FailWrites(std::size_t count, const Error& error) {
    std::fill_n(results_.begin(), count, Fail(error));
    Advance(count);
  }

  void FailRemainingWrites(const Error& error) {
    FailWrites(writes_.size(), fatal_error_.emplace(error));
  }

  // Returns false if posted writes are still pending.
  bool WaitForPostedWrites() {
    if (ring().WaitForCompletion(deadline_ns_) == WaitStatus::kDisconnected) connection_.Drop();
    connection_.posted_writes().RecordResults(ring());
    return !connection_.posted_writes().has_pending();
  }

  std::optional<Error> Connect() {
    if (!connection_.IsEstablished()) {
      // A lease ends with its connection, so reconnecting is useless.
      if (const auto op = static_cast<Op>(writes_.front().kind);
          op == Op::kSetUnderLease || op == Op::kReleaseLease) {
        return MakeReplyError({.status = Status::kLeaseEnded});
      }
      if (Result<void> result = connection_.Establish(deadline_ns_); !result) return result.error();
    }
    return connection_.write_error();
  }

  // Sends as many of the writes as one frame holds.
  WaitStatus SendFrame() {
    std::size_t count = 1;
    std::uint64_t bytes = GetRequestSize(writes_.front());
    while (count < std::min<std::size_t>(writes_.size(), kMaxFrameRequests) &&
           bytes + GetRequestSize(writes_[count]) <= kMaxPayloadBytes &&
           !ValidateWrite(writes_[count])) {
      bytes += GetRequestSize(writes_[count++]);
    }
    if (const WaitStatus status = ring().BeginFrame(bytes, deadline_ns_);
        status != WaitStatus::kDone)
      return status;
    for (const Write& write : writes_.first(count)) {
      ring().AddRequest(MakeRequestHeader(write), write.key, write.value);
    }
    ring().SendFrame();
    return WaitForReplies(count);
  }

  // Waits for the last frame sent, which applies the next `count` writes.
  WaitStatus WaitForReplies(std::size_t count) {
    in_flight_count_ = count;
    const WaitStatus status = ring().WaitForCompletion(deadline_ns_);
    if (status == WaitStatus::kDone) RecordReplies(count);
    return status == WaitStatus::kTimedOut && WaitControl::IsCancelled() ? CancelFrame() : status;
  }

  WaitStatus CancelFrame() {
    if (ring().Cancel()) in_flight_count_ = 0;
    if (in_flight_count_ == 0 || !WaitControl::TryResume()) return WaitStatus::kTimedOut;
    const WaitStatus status = ring().WaitForCompletion(deadline_ns_);
    // If the daemon observed the cancellation before it started, the writes must be resent.
    if (status == WaitStatus::kDone && ring().reply(0).status != Status::kInProgress)
      RecordReplies(in_flight_count_);
    return status;
  }

  WaitStatus SendStaged() {
    const Write& write = writes_.front();
    RequestHeader stage = MakeRequestHeader(write);
    stage.value_size = 0;
    stage.extra = static_cast<std::int64_t>(write.value.size());
    RequestHeader commit = stage;
    stage.flags |= kStage;
    commit.flags |= kCommit;

    do {
      WaitStatus status = EnqueueRequest(stage, write.key, {});
      if (status == WaitStatus::kDone) status = ring().WaitForCompletion(deadline_ns_);
      if (status != WaitStatus::kDone) return status;
      ResetDeadline();
    } while (ring().reply(0).status == Status::kInProgress);

    if (ring().reply(0).status == Status::kOk) {
      for (std::size_t offset = 0; offset < write.value.size(); offset += kChunkBytes) {
        const std::string_view chunk = write.value.substr(offset, kChunkBytes);
        const RequestHeader append{.op = Op::kAppend,
                                   .value_size = static_cast<std::uint32_t>(chunk.size())};
        if (const WaitStatus status = EnqueueRequest(append, {}, chunk);
            status != WaitStatus::kDone)
          return status;
        ResetDeadline();
        HitFaultPoint("send.piece");
      }
      const WaitStatus status = EnqueueRequest(commit, write.key, {});
      return status == WaitStatus::kDone ? WaitForReplies(1) : status;
    }
    RecordReplies(1);
    return WaitStatus::kDone;
  }

  WaitStatus EnqueueRequest(const RequestHeader& header, std::string_view key,
                            std::string_view value) {
    const WaitStatus status =
        ring().BeginFrame(ComputeRequestBytes(key.size(), value.size()), deadline_ns_);
    if (status != WaitStatus::kDone) return status;
    ring().AddRequest(header, key, value);
    ring().SendFrame();
    return status;
  }

  void RecordReplies(std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) results_[i] = ToResult(ring().reply(i));
    Advance(count);
    if (!writes_.empty()) ResetDeadline();
  }

  void HandleWaitFailure(WaitStatus status) {
    if (!ring().Cancel()) FailWrites(in_flight_count_, MakeOutcomeUnknownError(connection_.dir()));
    if (status == WaitStatus::kDisconnected) connection_.Drop();
    if (status == WaitStatus::kTimedOut || ReadClockNs() >= deadline_ns_)
      FailRemainingWrites(MakeWaitError());
  }

  Connection& connection_;
  std::span<const Write> writes_;  // The writes without a result.
  std::span<Result<std::int64_t>> results_;
  std::size_t in_flight_count_ = 0;  // The number of writes in the last frame sent.
  std::int64_t deadline_ns_ = 0;
  std::optional<Error> fatal_error_;
};

// `writes` must be valid and mirrored. Returns the equivalent of WriteCall::fatal_error.
std::optional<Error> ForwardWrites(Connection& connection, std::span<const Write> writes,
                                   std::span<Result<std::int64_t>> results) {
  if (connection.read_only()) {
    std::ranges::fill(results, Fail({ErrorCode::kPermissionDenied, kOpenedReadOnlyMessage}));
    return std::nullopt;
  }
  if (!WriteCall(connection, {}, {}).Drain()) {
    std::ranges::fill(results, Fail(connection.GetLockError()));
    return connection.GetLockError();
  }
  std::vector<UpstreamRequest> requests;
  requests.reserve(writes.size());
  for (const Write& write : writes)
    requests.push_back({MakeRequestHeader(write), write.key, write.value});
  UpstreamResponses responses = CallUpstream(connection, CallKind::kWrites, requests);
  std::ranges::transform(
      responses.results, results.begin(), [](const Result<UpstreamResponse>& response) {
        return response.map([](const UpstreamResponse& ok) { return ok.number; });
      });
  return std::move(responses.fatal_error);
}

// Sends each run of mirrored writes upstream, and each run of others through the ring.
[[gnu::noinline]] void ApplyInRuns(Connection& connection, std::span<const Write> writes,
                                   std::span<Result<std::int64_t>> results) {
  const auto is_upstream_write = [&](const Write& write) {
    return connection.IsMirrored(write.key) && !ValidateWrite(write);
  };
  while (!writes.empty()) {
    const bool upstream = is_upstream_write(writes.front());
    std::size_t count = 1;
    while (count < writes.size() && is_upstream_write(writes[count]) == upstream) ++count;
    std::optional<Error> fatal_error;
    if (upstream) {
      fatal_error = ForwardWrites(connection, writes.first(count), results.first(count));
    } else {
      WriteCall call(connection, writes.first(count), results.first(count));
      call.Run();
      fatal_error = call.fatal_error();
    }
    writes = writes.subspan(count);
    results = results.subspan(count);
    // Otherwise each remaining run would wait for the full timeout.
    if (fatal_error) {
      std::ranges::fill(results, Fail(*fatal_error));
      return;
    }
  }
}

}  // namespace

void ApplyWrites(Connection& connection, std::span<const Write> writes,
                 std::span<Result<std::int64_t>> results) {
  if (connection.mirror_scope() != nullptr) [[unlikely]] {
    return ApplyInRuns(connection, writes, results);
  }
  WriteCall(connection, writes, results).Run();
}

Result<std::int64_t> ApplyIdempotentWrite(Connection& connection, const Write& write) {
  const std::int64_t deadline_ns = ReadClockNs() + connection.timeout_ns();
  while (true) {
    Result<std::int64_t> result = ApplyWrite(connection, write);
    if (result || result.error().code != ErrorCode::kOutcomeUnknown ||
        ReadClockNs() >= deadline_ns || WaitControl::IsCancelled()) {
      return result;
    }
  }
}

Result<void> PostWrite(Connection& connection, const Write& write) {
  if (std::optional<Error> error = ValidateWrite(write)) return Fail(std::move(*error));
  if (GetRequestSize(write) <= kMaxPayloadBytes && !connection.IsMirrored(write.key)) {
    return WriteCall(connection, {&write, 1}, {}).Post();
  }
  return ApplyWrite(connection, write).map([](std::int64_t /*number*/) {});
}

FlushReport FlushPostedWrites(Connection& connection) {
  return WriteCall(connection, {}, {}).Flush();
}

}  // namespace larder
