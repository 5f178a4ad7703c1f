// MULTI, EXEC and WATCH. EXEC checks the watched keys and runs the steps in one critical section.
#include "daemon/frontends/resp/commands/transactions.h"

#include <algorithm>
#include <array>
#include <memory>

#include "daemon/frontends/resp/commands/transaction_plan.h"
#include "proto/base/clock.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder::resp {
namespace {

// Bounds on the time for which EXEC holds the store mutex. Direct writers wait 2 s by default.
constexpr std::int64_t kReaderTimeoutNs = kNsPerSecond / 2;
constexpr std::int64_t kWriterTimeoutNs = kNsPerSecond;
constexpr std::uint64_t kMaxCopiedBytes = 4 * kGiB;

// Charged for each queued command, for the short reply or error that EXEC will buffer for it.
constexpr std::size_t kReplyBytesPerStep = 64;

CommandError MakeExecAbortError(const CommandError& cause) {
  std::string_view reason = cause.message;
  if (reason.starts_with("ERR ")) reason.remove_prefix(4);
  return {"EXECABORT Transaction discarded because of: " + std::string(reason)};
}

// Permissions may have changed since MULTI, and a lack of memory must reject all steps or none.
void ValidateTransaction(Call& call, const Transaction& transaction) {
  try {
    for (const Transaction::Step& step : transaction.steps)
      AuthorizeCommand(call.session, *step.command);
    const TransactionPlan plan = PlanTransaction(call.store(), transaction);
    if (!plan.writes.empty()) call.CheckStatus(call.store().CheckCapacity(plan.writes));
    if (plan.copied_bytes > kMaxCopiedBytes) {
      throw CommandError{FormatText(
          "its commands would copy {} while other writers wait, and the limit is {}; split it",
          FormatSize(plan.copied_bytes), FormatSize(kMaxCopiedBytes))};
    }
  } catch (const CommandError& error) {
    throw MakeExecAbortError(error);
  }
}

// Runs a transaction so that either all of its writes run or none does. A read that exceeds the
// timeout aborts the transaction if no write has run, and otherwise fails alone.
class StepRunner {
 public:
  explicit StepRunner(Call& call) : call_(call), output_(call.reply.output()) {}

  void RunSteps(const Transaction& transaction) {
    call_.DisableYielding();
    StartTimeout();
    call_.reply.BeginArray(transaction.steps.size());
    for (const Transaction::Step& step : transaction.steps) {
      if (step.command->has_flag(kDeferredInTransaction)) {
        deferred_steps_.push_back({&step, output_.size(), call_.session.version});
      } else {
        RunStep(step);
      }
    }
    if (!deferred_steps_.empty()) RunDeferredSteps();
  }

 private:
  struct DeferredStep {
    const Transaction::Step* step;
    std::size_t reply_offset;  // In output_, without the deferred replies.
    Version version;
  };

  void StartTimeout() {
    call_.SetLockTimeout(call_.session.info.may_write ? kWriterTimeoutNs : kReaderTimeoutNs);
  }

  void RunStep(const Transaction::Step& step) {
    call_.BeginStep(step);
    has_written_ |= step.command->permission > Permission::kRead;
    const std::size_t reply_start = output_.size();
    try {
      if (!call_.session.info.may_write) call_.CheckTimeout(0);
      if (step.command->is_cancellable()) call_.CheckReplySize(0);
      ExecuteCommand(call_);
    } catch (const Call::TimedOut&) {
      FailStep(reply_start, {"ERR a transaction may not block writers this long; read less"});
    } catch (const CommandError& error) {
      FailStep(reply_start, error);
    }
  }

  void FailStep(std::size_t reply_start, const CommandError& error) {
    if (!has_written_) throw MakeExecAbortError(error);
    output_.resize(reply_start);
    call_.reply.WriteError(error.message);
    ++call_.registry.error_count;
  }

  // Inserts each reply at the index at which its command was queued.
  void RunDeferredSteps() {
    StartTimeout();
    const std::size_t base_offset = deferred_steps_.front().reply_offset;
    const std::string later_replies = output_.substr(base_offset);
    output_.resize(base_offset);
    std::size_t restored_bytes = 0;
    for (const auto& [step, reply_offset, version] : deferred_steps_) {
      output_.append(later_replies, restored_bytes, reply_offset - base_offset - restored_bytes);
      restored_bytes = reply_offset - base_offset;
      call_.reply.set_version(version);
      RunStep(*step);
    }
    output_.append(later_replies, restored_bytes);
    call_.reply.set_version(call_.session.version);
  }

  Call& call_;
  std::string& output_;
  std::vector<DeferredStep> deferred_steps_;
  bool has_written_ = false;
};

Arguments CopyArguments(Arguments args, std::pmr::memory_resource& arena) {
  std::pmr::polymorphic_allocator<> allocator(&arena);
  auto* copies = allocator.allocate_object<std::string_view>(args.size());
  for (std::size_t i = 0; i < args.size(); ++i) {
    char* bytes = allocator.allocate_object<char>(args[i].size());
    std::construct_at(copies + i, bytes, args[i].copy(bytes, args[i].size()));
  }
  return {copies, args.size()};
}

void HandleMulti(Call& call) {
  if (call.session.transaction) throw CommandError{"ERR MULTI calls can not be nested"};
  call.session.transaction = std::make_unique<Transaction>();
  call.reply.WriteOk();
}

void HandleExec(Call& call) {
  Session& session = call.session;
  if (!session.transaction) throw CommandError{"ERR EXEC without MULTI"};
  // These steps may block on the disk or the group database.
  if (std::ranges::any_of(session.transaction->steps, [](const Transaction::Step& step) {
        return step.command->has_flag(kDeferredInTransaction);
      })) {
    call.MoveToWorker();
  }
  const std::unique_ptr<const Transaction> transaction = std::move(session.transaction);
  const bool watched_key_changed = session.watch.HasChanged(call.store().now_ms());
  EndTransaction(call);
  if (transaction->has_errors) {
    throw CommandError{"EXECABORT Transaction discarded because of previous errors."};
  }
  if (watched_key_changed) return call.reply.WriteNullArray();
  ValidateTransaction(call, *transaction);
  StepRunner(call).RunSteps(*transaction);
}

void HandleDiscard(Call& call) {
  if (!call.session.transaction) throw CommandError{"ERR DISCARD without MULTI"};
  EndTransaction(call);
  call.reply.WriteOk();
}

void HandleWatch(Call& call) {
  if (call.session.transaction) throw CommandError{"ERR WATCH inside MULTI is not allowed"};
  for (std::size_t i = 1; i < call.args.size(); ++i) {
    call.RunUnlocked(kKiB, [] {});
    call.CheckSessionMemory(call.args[i].size());
    call.store().AddToWatch(call.session.watch, call.GetKey(i));
  }
  call.reply.WriteOk();
}

void HandleUnwatch(Call& call) {
  call.store().Unwatch(call.session.watch);
  call.reply.WriteOk();
}

using enum Permission;
constexpr auto kTransactionCommands = std::to_array<Command>({
    {"discard", 1, kRead, HandleDiscard, kNoKeys, kNeverQueued},
    {"exec", 1, kRead, HandleExec, kNoKeys, kNeverQueued},
    {"multi", 1, kRead, HandleMulti, kNoKeys, kNeverQueued},
    {"unwatch", 1, kRead, HandleUnwatch, kNoKeys, kHasSideEffect},
    {"watch", -2, kRead, HandleWatch, kAllKeys, kNeverQueued},
});

}  // namespace

CommandGroup GetTransactionCommands() { return kTransactionCommands; }

void EnqueueCommand(Call& call, std::size_t request_bytes) {
  Transaction& transaction = *call.session.transaction;
  if (!transaction.has_errors) {
    Transaction::Step step{call.command};
    // The framing in `request_bytes` exceeds the arena's padding.
    const std::size_t step_bytes =
        request_bytes + call.args.size_bytes() + sizeof step + kReplyBytesPerStep;
    try {
      call.CheckSessionMemory(step_bytes);
    } catch (const CommandError& error) {
      return ReplyWithRejection(call, error);
    }
    call.RunUnlocked(request_bytes,
                     [&] { step.args = CopyArguments(call.args, transaction.arena); });
    transaction.bytes += step_bytes;
    transaction.steps.push_back(step);
  }
  call.reply.WriteStatus("QUEUED");
}

void ReplyWithRejection(Call& call, const CommandError& error) {
  ++call.registry.error_count;
  if (call.command != nullptr && call.command->handler == HandleExec) {
    EndTransaction(call);
    return call.reply.WriteError(MakeExecAbortError(error).message);
  }
  if (call.session.transaction) call.session.transaction->has_errors = true;
  call.reply.WriteError(error.message);
}

void EndTransaction(Call& call) {
  call.store().Unwatch(call.session.watch);
  call.session.transaction.reset();
}

}  // namespace larder::resp
