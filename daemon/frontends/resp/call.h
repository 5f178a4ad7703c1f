#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "daemon/engine/engine.h"
#include "daemon/frontends/resp/arguments.h"
#include "daemon/frontends/resp/command.h"
#include "daemon/frontends/resp/glob.h"
#include "daemon/frontends/resp/session.h"
#include "daemon/frontends/resp/session_registry.h"

namespace larder::resp {

// The execution context of a command: its arguments, session, reply writer and the store mutex.
//
// A handler assumes exclusive access to the store, and writes last. If its work exceeds
// kBytesPerYield, it is aborted and rerun on a worker thread, which yields the mutex at that
// interval. If another writer changes a key in `read_set_`, it restarts, finally in kExclusive
// mode. The command is atomic in every mode.
//
// A cancellable command fails at its next yield if its client has disconnected or the daemon is
// stopping, so each loop whose length a client controls calls RunUnlocked per iteration.
class Call {
 public:
  // The work per critical section, in bytes copied.
  static constexpr std::size_t kBytesPerYield = 512 * kKiB;

  enum class ExecutionMode : std::uint8_t {
    kInline,     // On the event loop thread.
    kYielding,   // On a worker thread.
    kExclusive,  // Never yields the store mutex.
  };
  // Caught by the dispatcher.
  struct NeedsWorker {};
  struct WriteConflict {};
  // Caught by the caller of SetLockTimeout.
  struct TimedOut {};

  Call(SessionRegistry& session_registry, Session& client_session);
  ~Call();

  SessionRegistry& registry;
  Session& session;
  Writer reply;
  const Command* command = nullptr;
  Arguments args;

  // Locks the store mutex unless it is held. It is held when a handler starts.
  Store& store() {
    if (!locked_store_) [[unlikely]] {
      locked_store_.emplace(engine_.LockStore());
    }
    return **locked_store_;
  }
  Engine& engine() const { return engine_; }
  Key GetKey(std::size_t index) { return store().MakeKey(args[index]); }

  // An Entry is valid until the next write or yield. Read counts a hit or miss, and an access.
  std::optional<Entry> Read(const Key& key) { return LookUpAndCount(key, true); }
  // Counts only a hit or miss.
  std::optional<Entry> Probe(const Key& key) { return LookUpAndCount(key, false); }
  // Counts nothing.
  std::optional<Entry> Peek(const Key& key);

  // These may yield the store mutex.
  void ReplyWithValue(const Key& key, const std::optional<Entry>& entry);
  void ReplyWithRange(const Key& key, const Entry& entry, std::size_t offset, std::size_t size);
  std::string CopyValue(const Key& key, const std::optional<Entry>& entry);  // Empty if absent.
  // Returns false if the condition in `options` fails. Throws CommandError if out of memory.
  bool Write(const Key& key, std::string_view value, const WriteOptions& options);
  // Runs `work`, which costs about `bytes` copied and must not use the store. May yield around it.
  void RunUnlocked(std::size_t bytes, const auto& work) {
    const bool yielded = AddWork(bytes);
    work();
    if (yielded) RelockAndValidate();
  }
  Engine::RelockFn MakeRelockFn();
  // Rejects a pattern above the size limit.
  GlobPattern CompilePattern(std::string_view pattern);

  // Returns false for an unmet condition. Throws CommandError for any other failure.
  bool CheckStatus(Status status);
  // Throws CommandError if `bytes` more of reply would exceed the buffer budget.
  void CheckReplySize(std::size_t bytes);
  // Throws CommandError and closes the connection if `bytes` more would exceed the buffer budget.
  void CheckSessionMemory(std::size_t bytes);

  // In kInline mode, restarts the command on a worker thread. Call before changing any state.
  void MoveToWorker() const {
    if (mode_ == ExecutionMode::kInline) throw NeedsWorker();
  }
  void DisableYielding() { mode_ = ExecutionMode::kExclusive; }
  // Call after DisableYielding. A cancellable command then throws TimedOut within microseconds of
  // `timeout_ns`, or before starting work that alone would exceed it.
  void SetLockTimeout(std::int64_t timeout_ns);
  void CheckTimeout(std::size_t bytes_ahead) const;
  // Makes `step` the current command. Call after SetLockTimeout.
  void BeginStep(const Transaction::Step& step);
  // Clears `read_set_`, so that a read-only command that has copied its input is not restarted.
  void FinishReading();
  // Call before a function that locks the store itself.
  void UnlockStore() { locked_store_.reset(); }

  // The dispatcher calls this before each attempt at a command.
  void BeginAttempt(ExecutionMode mode);
  bool should_end_batch() const { return earlier_work_bytes_ + work_bytes_ >= kBytesPerYield; }

 private:
  std::optional<Entry> LookUpAndCount(const Key& key, bool record_access);
  // Unlocks the store and returns true if a yield is due after `bytes` more work.
  bool AddWork(std::size_t bytes);
  void CheckCancellation(std::size_t bytes_ahead) const;
  void RelockAndValidate();
  void CopyRange(const Key& key, Entry entry, std::size_t offset, std::size_t size,
                 std::string& output);

  Engine& engine_;
  std::optional<LockedStore> locked_store_;
  ExecutionMode mode_ = ExecutionMode::kInline;
  std::size_t work_bytes_ = 0;  // Of the current command, since its last yield.
  std::size_t work_per_check_ = kBytesPerYield;
  std::size_t earlier_work_bytes_ = 0;
  std::size_t read_count_ = 0;
  std::optional<std::int64_t> lock_deadline_ns_;
  std::int64_t lock_timeout_ns_ = 0;
  Watch read_set_;  // The keys that the command has read in kYielding mode.
  ChunkedWrite staged_;
};

inline std::size_t GetValueSize(const std::optional<Entry>& entry) {
  return entry ? entry->header.value_size() : 0;
}

// Runs the handler of `call.command`, and converts a CommandError to an error reply.
void ExecuteCommand(Call& call);
void AuthorizeCommand(const Session& session, const Command& command);

}  // namespace larder::resp
