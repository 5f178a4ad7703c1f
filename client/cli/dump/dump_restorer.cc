#include "client/cli/dump/dump_restorer.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "client/cli/dump/format.h"
#include "client/connection/errors.h"
#include "client/operations/writer.h"

namespace larder::cli::dump {
namespace {

using std::chrono::milliseconds;

// Enough frames to keep the daemon busy while the next block is read and checked.
constexpr std::size_t kConnectionCount = 12;

std::int64_t ComputeDeadline(const Connection& connection) {
  return ReadClockNs() + connection.timeout_ns();
}

void EnsureConnected(Connection& connection) {
  if (connection.IsEstablished()) return;
  const Result<void> ready = connection.Establish(ComputeDeadline(connection));
  if (!ready) throw std::runtime_error(ready.error().message);
}

// `record` must not have expired at `age_ms`.
RequestHeader MakeRestoreRequest(const EntryRecord& record, std::int64_t age_ms,
                                 bool only_if_absent) {
  const bool is_frequency = record.history_kind == HistoryKind::kFrequency;
  const std::int64_t history = record.history + (is_frequency ? 0 : age_ms);
  return {.op = Op::kRestore,
          .flags = static_cast<std::uint8_t>((only_if_absent ? kOnlyIfAbsent : 0) |
                                             (is_frequency ? kIsFrequency : 0)),
          .key_size = record.key_bytes,
          .value_size = record.value_bytes,
          .ttl_ms = record.ttl_ms == 0 ? 0 : record.ttl_ms - age_ms,
          .operand = record.history_kind == HistoryKind::kNone ? -1 : history};
}

}  // namespace

DumpRestorer::DumpRestorer(const GlobalOptions& globals, std::uint64_t expected_entries)
    : remaining_entries_(std::min<std::uint64_t>(expected_entries, UINT32_MAX)) {
  while (pool_.size() < kConnectionCount) pool_.emplace_back(globals);
  AcquireConnection();  // Even an empty dump needs a daemon and write permission.
}

void DumpRestorer::Load(const Block& block, bool only_if_absent) {
  only_if_absent_ = only_if_absent;
  for (std::string_view payload = block.payload(); !payload.empty();) {
    PooledConnection& pooled = AcquireConnection();
    // Clamp the age, so that a clock behind the dump's does not extend TTLs.
    SendFrame(pooled, payload, std::max<std::int64_t>(GetWallClockMs() - block.time_ms, 0));
  }
}

void DumpRestorer::Finish() {
  for (PooledConnection& pooled : pool_) CollectReplies(pooled);
}

DumpRestorer::PooledConnection& DumpRestorer::AcquireConnection() {
  PooledConnection& pooled = pool_[next_index_++ % kConnectionCount];
  CollectReplies(pooled);
  EnsureConnected(pooled.connection);
  if (const auto& error = pooled.connection.write_error()) {
    throw std::runtime_error(error->message);
  }
  return pooled;
}

void DumpRestorer::CollectReplies(PooledConnection& pooled) {
  const std::uint32_t count = std::exchange(pooled.pending_count, 0);
  if (count == 0) return;
  RingWriter& ring = pooled.connection.ring();
  if (ring.WaitForCompletion(ComputeDeadline(pooled.connection)) != RingWriter::WaitStatus::kDone) {
    for (PooledConnection& other : pool_) other.pending_count = 0;
    throw std::runtime_error(
        "the daemon stopped or stalled during the load; it is safe to run the load again");
  }
  for (std::uint32_t i = 0; i < count; ++i) {
    if (ring.reply(i).status == Status::kOk) [[likely]] {
      ++counts_.loaded;
    } else {
      RecordFailure(MakeReplyError(ring.reply(i)));
    }
  }
}

void DumpRestorer::SendFrame(PooledConnection& pooled, std::string_view& payload,
                             std::int64_t age_ms) {
  RingWriter& ring = pooled.connection.ring();
  ring.BeginFrame(kMaxPayloadBytes, 0);  // Cannot fail on an empty ring.
  for (std::uint64_t free_bytes = kMaxPayloadBytes;
       !payload.empty() && pooled.pending_count < kMaxFrameRequests;) {
    const auto record = ReadStruct<EntryRecord>(&payload.front());
    const std::uint64_t bytes = ComputeRequestBytes(record.key_bytes, record.value_bytes);
    if (bytes > free_bytes && pooled.pending_count != 0) break;
    const std::string_view key = payload.substr(sizeof record, record.key_bytes);
    const std::string_view value = payload.substr(sizeof record + key.size(), record.value_bytes);
    payload.remove_prefix(record.total_bytes());
    if (remaining_entries_ > 0) --remaining_entries_;
    if (record.ttl_ms != 0 && record.ttl_ms <= age_ms) {
      ++counts_.expired;
      continue;
    }
    if (pooled.connection.IsMirrored(key)) {
      RecordRejection(
          "mirrored keys are not loaded, since that would overwrite them for every host; write "
          "them to the upstream yourself");
      continue;
    }
    RequestHeader request = MakeRestoreRequest(record, age_ms, only_if_absent_);
    request.extra = remaining_entries_;
    if (bytes > free_bytes) return SendLargeEntry(pooled, request, key, value);
    ring.AddRequest(request, key, value);
    free_bytes -= bytes;
    ++pooled.pending_count;
  }
  if (pooled.pending_count != 0) ring.SendFrame();
}

void DumpRestorer::SendLargeEntry(PooledConnection& pooled, const RequestHeader& request,
                                  std::string_view key, std::string_view value) {
  SetOptions options{.only_if = only_if_absent_ ? OnlyIf::kAbsent : OnlyIf::kAlways};
  if (request.ttl_ms != 0) options.ttl = milliseconds(request.ttl_ms);
  const Result<std::int64_t> result =
      ApplyWrite(pooled.connection, Write::Set(key, value, options));
  if (!result) return RecordFailure(result.error());
  ++counts_.loaded;
  if (request.operand < 0) return;
  // The key may already have been removed, which is not an error.
  (void)ApplyWrite(pooled.connection, (request.flags & kIsFrequency) != 0
                                          ? Write::SetFrequency(key, request.operand)
                                          : Write::SetIdleTime(key, milliseconds(request.operand)));
}

void DumpRestorer::RecordFailure(const Error& error) {
  if (error.code == ErrorCode::kExists) {
    ++counts_.existing;
  } else if (error.code == ErrorCode::kOutOfMemory || error.code == ErrorCode::kTooLarge) {
    RecordRejection(error.message);
  } else {
    throw std::runtime_error(error.message);
  }
}

void DumpRestorer::RecordRejection(std::string_view reason) {
  if (counts_.rejected++ == 0) counts_.first_error_message = reason;
}

}  // namespace larder::cli::dump
