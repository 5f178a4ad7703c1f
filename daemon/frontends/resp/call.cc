#include "daemon/frontends/resp/call.h"

#include <utility>

#include "daemon/log/log.h"
#include "proto/base/clock.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder::resp {
namespace {

// The cost of a lookup, in bytes copied.
constexpr std::size_t kWorkPerLookup = 256;
constexpr std::size_t kInitialReplyCapacity = 4 * kKiB;

// A command in a transaction that does less work than this never times out.
constexpr std::size_t kWorkPerTimeoutCheck = 4 * kKiB;
// Converts a timeout to the work that fits in it.
constexpr std::int64_t kWorkPerNs = 1;

// The part of the buffer budget that no single client may use.
constexpr std::uint64_t kBudgetHeadroom = 16 * kMiB;

// Enough for the longest key with every byte in brackets.
constexpr std::size_t kMaxPatternBytes = 256 * kKiB;
constexpr std::size_t kWorkPerPatternByte = 256;

void AppendValueRange(const Entry& entry, std::size_t offset, std::size_t size,
                      std::string& output) {
  const std::string_view body = entry.body();
  if (offset < body.size()) {
    const std::string_view chunk = body.substr(offset, size);
    output.append(chunk);
    offset += chunk.size();
    size -= chunk.size();
  }
  if (size != 0) output.append(entry.tail().substr(offset - body.size(), size));
}

}  // namespace

Call::Call(SessionRegistry& session_registry, Session& client_session)
    : registry(session_registry),
      session(client_session),
      reply(client_session.output.GetAppendBuffer(), client_session.version),
      engine_(session_registry.context().engine) {
  reply.output().reserve(kInitialReplyCapacity);
}

Call::~Call() { BeginAttempt(mode_); }

void Call::BeginAttempt(ExecutionMode mode) {
  if (read_set_.bytes() != 0) store().Unwatch(read_set_);
  if (staged_.is_active()) store().AbortWrite(staged_);
  mode_ = mode;
  earlier_work_bytes_ += std::exchange(work_bytes_, 0);
  work_per_check_ = kBytesPerYield;
  read_count_ = 0;
  lock_deadline_ns_.reset();
}

void Call::SetLockTimeout(std::int64_t timeout_ns) {
  lock_timeout_ns_ = timeout_ns;
  lock_deadline_ns_ = ReadClockNs() + timeout_ns;
  work_per_check_ = kWorkPerTimeoutCheck;
}

void Call::CheckTimeout(std::size_t bytes_ahead) const {
  if (lock_deadline_ns_ && (std::cmp_greater(bytes_ahead, lock_timeout_ns_ * kWorkPerNs) ||
                            ReadClockNs() > *lock_deadline_ns_)) {
    throw TimedOut();
  }
}

void Call::BeginStep(const Transaction::Step& step) {
  command = step.command;
  args = step.args;
  earlier_work_bytes_ += std::exchange(work_bytes_, 0);
}

void Call::FinishReading() {
  store().Unwatch(read_set_);
  // The last attempt at a command needs the store mutex only until here. A transaction keeps it.
  if (mode_ == ExecutionMode::kExclusive && !lock_deadline_ns_) mode_ = ExecutionMode::kYielding;
}

void Call::CheckCancellation(std::size_t bytes_ahead) const {
  // While there is a transaction, the command is being queued.
  if (!command->is_cancellable() || session.transaction) return;
  if (lock_deadline_ns_) return CheckTimeout(bytes_ahead);
  if (registry.stopping.load(std::memory_order_relaxed)) {
    throw CommandError{"ERR command cancelled: the daemon is stopping"};
  }
  if (session.poll_disconnected()) {
    throw CommandError{"ERR command cancelled: the client closed its side of the connection"};
  }
}

GlobPattern Call::CompilePattern(std::string_view pattern) {
  if (pattern.size() > kMaxPatternBytes) {
    throw CommandError{
        FormatText("ERR the pattern has {} bytes, and the limit is {}; use a shorter one",
                   pattern.size(), kMaxPatternBytes)};
  }
  std::optional<GlobPattern> compiled;
  RunUnlocked(pattern.size() * kWorkPerPatternByte, [&] { compiled.emplace(pattern); });
  return std::move(*compiled);
}

std::optional<Entry> Call::Peek(const Key& key) {
  if (mode_ == ExecutionMode::kYielding) store().AddToWatch(read_set_, key);
  return store().Peek(key);
}

std::optional<Entry> Call::LookUpAndCount(const Key& key, bool record_access) {
  RunUnlocked(kWorkPerLookup, [] {});
  if (++read_count_ <= session.reads_counted) return Peek(key);
  session.reads_counted = read_count_;
  if (mode_ == ExecutionMode::kYielding) store().AddToWatch(read_set_, key);
  const std::optional<Entry> entry = record_access ? store().Get(key) : store().Peek(key);
  (entry ? session.info.hits : session.info.misses) += 1;
  return entry;
}

bool Call::AddWork(std::size_t bytes) {
  work_bytes_ += bytes;
  if (work_bytes_ < work_per_check_) [[likely]] {
    return false;
  }
  MoveToWorker();
  earlier_work_bytes_ += std::exchange(work_bytes_, 0);
  CheckCancellation(bytes);
  if (mode_ == ExecutionMode::kExclusive) return false;
  UnlockStore();
  return true;
}

void Call::RelockAndValidate() {
  if (read_set_.HasChanged(store().now_ms())) throw WriteConflict();
}

void Call::CopyRange(const Key& key, Entry entry, std::size_t offset, std::size_t size,
                     std::string& output) {
  if (size >= kBytesPerYield) MoveToWorker();
  output.reserve(output.size() + size + kEndOfLine.size());
  while (size != 0) {
    const std::size_t chunk_size = std::min(size, kBytesPerYield);
    if (AddWork(chunk_size)) {
      RelockAndValidate();
      // The entry is unchanged, but compaction may have moved it.
      entry = store().Peek(key).value();
    }
    AppendValueRange(entry, offset, chunk_size, output);
    offset += chunk_size;
    size -= chunk_size;
  }
}

void Call::ReplyWithValue(const Key& key, const std::optional<Entry>& entry) {
  entry ? ReplyWithRange(key, *entry, 0, entry->header.value_size()) : reply.WriteNull();
}

void Call::ReplyWithRange(const Key& key, const Entry& entry, std::size_t offset,
                          std::size_t size) {
  if (reply.output().size() + size > kBytesPerYield) CheckReplySize(size);
  reply.BeginString(size);
  CopyRange(key, entry, offset, size, reply.output());
  reply.EndString();
}

std::string Call::CopyValue(const Key& key, const std::optional<Entry>& entry) {
  std::string value;
  if (entry) CopyRange(key, *entry, 0, entry->header.value_size(), value);
  return value;
}

bool Call::Write(const Key& key, std::string_view value, const WriteOptions& options) {
  if (value.size() >= kBytesPerYield && mode_ != ExecutionMode::kExclusive) [[unlikely]] {
    MoveToWorker();
    return CheckStatus(engine_.SetValue(key, value, options, staged_, MakeRelockFn()));
  }
  work_bytes_ += value.size();
  return CheckStatus(store().Set(key, value, options));
}

Engine::RelockFn Call::MakeRelockFn() {
  return [this]() -> Store& {
    RunUnlocked(kBytesPerYield, [] {});
    return store();
  };
}

bool Call::CheckStatus(Status status) {
  switch (status) {
    case Status::kOk:
      return true;
    case Status::kNotFound:
    case Status::kExists:
      return false;
    case Status::kNotAnInteger:
      throw CommandError{kNotAnInteger};
    case Status::kOverflow:
      throw CommandError{"ERR increment or decrement would overflow"};
    case Status::kHostMemoryFull:
      throw CommandError{
          "OOM the host has no more shared memory; lower maxmemory or enlarge /dev/shm"};
    case Status::kTooManyCollisions:
      throw CommandError{"ERR too many keys collide with this key in the index; use another name"};
    case Status::kExceedsMaxMemory:
    case Status::kFullNoEviction:
    case Status::kFullNoTtlKeys:
    case Status::kFullOfUnevictable:
    case Status::kFullOfPins:
      throw CommandError{"OOM command not allowed when used memory > 'maxmemory'."};
    // Only requests from direct clients return these.
    case Status::kInProgress:
    case Status::kConflict:
    case Status::kStagingLost:
    case Status::kLeaseEnded:
    case Status::kTooManyLeases:
    case Status::kMirrored:
      break;
  }
  throw CommandError{
      FormatText("ERR the store returned unexpected status {}; please report this bug",
                 static_cast<int>(status))};
}

void Call::CheckReplySize(std::size_t bytes) {
  const std::uint64_t budget = ComputeBufferBudget(store().maxmemory());
  if (reply.output().size() + bytes <= budget - kBudgetHeadroom) return;
  throw CommandError{FormatText(
      "ERR the reply would fill the {} for clients' buffers; request less", FormatSize(budget))};
}

void Call::CheckSessionMemory(std::size_t bytes) {
  const std::uint64_t budget = ComputeBufferBudget(store().maxmemory());
  if (session.buffered_bytes() + bytes <= budget - kBudgetHeadroom) return;
  LogWarning("disconnected {}: its transaction and watched keys reached the limit of {}",
             session.Describe(), FormatSize(budget));
  session.quitting = true;
  throw CommandError{FormatText(
      "ERR the queued commands and watched keys would fill the {} for clients' buffers; use "
      "smaller transactions",
      FormatSize(budget))};
}

void ExecuteCommand(Call& call) {
  const Command& command = *call.command;
  const std::size_t reply_start = call.reply.output().size();
  bool failed = false;
  try {
    command.handler(call);
  } catch (const CommandError& error) {
    call.reply.output().resize(reply_start);
    call.reply.WriteError(error.message);
    failed = true;
  }
  call.store();  // The handler may have unlocked the store.
  ++call.registry.command_count;
  call.registry.error_count += failed ? 1 : 0;
  call.session.info.writes += command.permission == Permission::kWrite ? 1 : 0;
}

void AuthorizeCommand(const Session& session, const Command& command) {
  if (session.permission >= command.permission) [[likely]] {
    return;
  }
  if (session.is_tcp) throw CommandError{"NOAUTH Authentication required."};
  throw CommandError{
      "NOPERM " + DescribePermissionDenial(session.info.peer, command.permission, session.groups)};
}

}  // namespace larder::resp
