#include "daemon/frontends/resp/dispatcher.h"

#include "daemon/frontends/resp/commands/transactions.h"
#include "proto/base/clock.h"
#include "proto/text/format.h"

namespace larder::resp {
namespace {

constexpr std::size_t kRequestsPerBatch = 64;
constexpr std::size_t kArgumentsPerBatch = 1024;
constexpr int kMaxYieldingAttempts = 3;
constexpr RequestLimits kUnauthenticatedLimits{.argument_count = 10, .argument_bytes = 16 * kKiB};

void CheckKeys(const KeyPositions& keys, Arguments args, const MirrorScope& mirrored) {
  keys.ForEach(args, [&](std::size_t i) {
    if (mirrored.ContainsKey(args[i])) {
      throw CommandError{
          "ERR this key is mirrored from an upstream server; send the command there, or use a "
          "Larder client"};
    }
    if (args[i].size() <= kMaxKeyBytes) return;
    throw CommandError{
        FormatText("ERR the key has {} bytes, and the limit is {}; use a shorter one",
                   args[i].size(), kMaxKeyBytes)};
  });
}

// Validates a request before it runs or is queued. The checks are in Redis's order.
void ValidateRequest(const Call& call, std::size_t request_bytes) {
  const Command* command = call.command;
  if (command == nullptr) throw MakeUnknownCommandError(call.args);
  if (!command->AcceptsArgumentCount(call.args.size())) throw MakeArityError(command->name);
  AuthorizeCommand(call.session, *command);
  const MirrorScope& mirrored = call.registry.context().engine.mirrored();
  if (request_bytes > kMaxKeyBytes || mirrored) CheckKeys(command->keys, call.args, mirrored);
}

void RefreshPermission(Call& call) {
  Session& session = call.session;
  if (session.is_tcp) return;
  const AccessGroups groups = call.registry.settings().GetGroups();
  if (groups == session.groups) return;
  session.groups = groups;
  session.SetPermission(GetPermission(session.info.peer, groups));
}

// Measures one in kEventsPerSample of the batches that write, including the wait for the store.
class WriteLatencySampler {
 public:
  explicit WriteLatencySampler(SessionRegistry& registry)
      : countdown_(registry.writes_until_sample),
        start_ns_(countdown_.load(std::memory_order_relaxed) == 1 ? ReadClockNs() : 0) {}

  // The store mutex serializes the updates of the countdown.
  void RecordBatch(Store& store) {
    const std::uint32_t remaining = countdown_.load(std::memory_order_relaxed);
    if (remaining > 1) {
      countdown_.store(remaining - 1, std::memory_order_relaxed);
    } else if (start_ns_ != 0) {
      store.write_latency().Add(static_cast<double>(ReadClockNs() - start_ns_) / kNsPerUs);
      countdown_.store(kEventsPerSample, std::memory_order_relaxed);
    }
  }

 private:
  std::atomic<std::uint32_t>& countdown_;
  const std::int64_t start_ns_;
};

}  // namespace

Dispatcher::Outcome Dispatcher::ServeBatch(Session& session) {
  bool has_more = false;
  try {
    has_more = ParseBatch(session);
  } catch (const ProtocolError& error) {
    session.QuitWithError(FormatText("ERR Protocol error: {}", error.what()));
    return Outcome::kNeedsInput;
  }
  if (batch_.empty()) return Outcome::kNeedsInput;

  Outcome outcome = has_more ? Outcome::kHasMore : Outcome::kNeedsInput;
  std::size_t served_bytes = 0;
  {
    WriteLatencySampler sampler(registry_);
    const std::uint64_t earlier_writes = session.info.writes;
    Call call(registry_, session);
    session.last_active_ms = call.store().now_ms();
    session.last_input_bytes = session.input.size();
    session.last_output_bytes = session.output.size();
    RefreshPermission(call);
    PrefetchKeys(call.store());
    for (const Request& request : batch_) {
      if (session.quitting || call.should_end_batch()) {
        outcome = Outcome::kHasMore;
        break;
      }
      const std::size_t reply_start = call.reply.output().size();
      try {
        ServeRequest(call, request);
      } catch (const Call::NeedsWorker&) {
        call.reply.output().resize(reply_start);
        outcome = Outcome::kNeedsWorker;
        break;
      }
      served_bytes += request.bytes;
    }
    if (session.info.writes != earlier_writes) sampler.RecordBatch(call.store());
  }
  session.input.Consume(served_bytes);
  return outcome;
}

bool Dispatcher::ParseBatch(Session& session) {
  batch_.clear();
  arguments_.views.clear();
  arguments_.unquoted.clear();
  // AUTH lifts the limits for the following requests, and a worker serves only one request.
  const bool single_request = session.needs_password() || mode_ == Call::ExecutionMode::kYielding;
  const RequestLimits limits = session.needs_password() ? kUnauthenticatedLimits : RequestLimits();
  const Command* previous = nullptr;
  for (std::string_view input = session.input.view(); !input.empty();) {
    const std::size_t first_index = arguments_.views.size();
    if (batch_.size() == (single_request ? 1 : kRequestsPerBatch) ||
        first_index > kArgumentsPerBatch) {
      return true;
    }
    std::size_t bytes = 0;
    if (batch_.empty()) {
      bytes = session.parser.Parse(input, limits, arguments_);
    } else {
      // Parse later requests without the session's parser state: the batch may end before them.
      try {
        bytes = RequestParser().Parse(input, limits, arguments_);
      } catch (const ProtocolError&) {
        return true;
      }
    }
    if (bytes == 0) break;
    input.remove_prefix(bytes);

    Request request{nullptr, first_index, arguments_.views.size() - first_index, bytes};
    if (request.argument_count != 0) {
      const Arguments args = GetArguments(request);
      const bool repeats = previous != nullptr && previous->keys.first == 1 &&
                           MatchesKeyword(args[0], previous->name);
      previous = request.command = repeats ? previous : FindCommand(args);
    }
    batch_.push_back(request);
  }
  return false;
}

void Dispatcher::PrefetchKeys(Store& store) {
  keys_.clear();
  for (const Request& request : batch_) {
    if (request.command == nullptr || request.command->keys.first != 1) continue;
    const KeyPositions& keys = request.command->keys;
    const Arguments args = GetArguments(request);
    const std::size_t end =
        std::min<std::size_t>(args.size(), keys.last < 0 ? kArgumentsPerBatch : 2);
    for (std::size_t i = 1; i < end; i += keys.step) {
      keys_.push_back(store.MakeKey(args[i].substr(0, kMaxKeyBytes)));
    }
  }
  if (keys_.size() == 1) return;
  for (const Key& key : keys_) store.Prefetch(key);
}

void Dispatcher::ServeRequest(Call& call, const Request& request) {
  if (request.argument_count == 0) return;
  Session& session = call.session;
  call.command = request.command;
  call.args = GetArguments(request);
  try {
    ValidateRequest(call, request.bytes);
  } catch (const CommandError& error) {
    return ReplyWithRejection(call, error);
  }
  const Command& command = *request.command;
  session.last_command = &command;
  if (session.disconnected_ns && command.is_cancellable() && !session.transaction) [[unlikely]] {
    session.reads_counted = 0;
    return;
  }
  const std::size_t reply_start = call.reply.output().size();
  for (int attempt = 0;; ++attempt) {
    call.BeginAttempt(attempt < kMaxYieldingAttempts ? mode_ : Call::ExecutionMode::kExclusive);
    if (request.bytes >= Call::kBytesPerYield) call.MoveToWorker();
    if (session.transaction && !command.has_flag(kNeverQueued))
      return EnqueueCommand(call, request.bytes);
    try {
      ExecuteCommand(call);
      break;
    } catch (const Call::WriteConflict&) {
      call.reply.output().resize(reply_start);
    }
  }
  session.reads_counted = 0;
}

}  // namespace larder::resp
