// The handling of the GIL, signals and greenlets while a call waits for the daemon.
#pragma once

#include <larder/binding.h>

#include <cstdint>

#include "client/python/native/arguments.h"

namespace larder::python {

// Observes one call into the client library.
//
// A brief wait keeps the GIL, because reacquiring it from a busy thread takes milliseconds. A
// longer wait lets other threads, greenlets and signal handlers run, and is cancelled if a greenlet
// or a handler raises.
class Waiter final : private WaitObserver {
 public:
  // Returns `call(waiter)`, which may access Python objects only after AcquireGil.
  template <typename Call>
  [[gnu::always_inline]] static auto Run(Call call) {
    Waiter waiter;
    auto result = call(waiter);
    waiter.AcquireGil();
    if (waiter.raised_) throw PythonError{};
    return result;
  }

  void AcquireGil() noexcept {
    if (saved_thread_state_ != nullptr) [[unlikely]] {
      RestoreThreadState();
    }
  }

  // Call before work that is slow even if it never sleeps.
  void ExpectLongCall();
  // Call before an upstream write, which cannot be cancelled once it is sent.
  static void ExpectUpstreamWrite();

  // Whether a wait lets the suspended callers on this thread continue, as under gevent.
  static bool CanYieldToThisThread();

 private:
  Waiter() = default;
  ~Waiter() { AcquireGil(); }

  bool KeepWaiting() noexcept override;
  bool Reconsider() noexcept override;
  bool ShouldContinue(std::int64_t now_ns);
  bool IsStopRequested() const;
  void YieldToInterpreter(std::int64_t waited_ns);
  void RestoreThreadState() noexcept;

  PyThreadState* saved_thread_state_ = nullptr;
  std::int64_t first_sleep_ns_ = 0;
  std::int64_t next_yield_ns_ = 0;
  bool long_call_ = false;
  bool write_started_ = false;
  bool raised_ = false;
};

// call_inline(may_block, function, *args): calls `function` such that a long wait raises
// WaitInterrupted instead. Unless `may_block` is true, so does a brief wait.
Ref CallInline(PyObject* module, const Arguments& arguments);
// call_interruptibly(should_stop, function, *args): calls `function` such that a wait ends once
// `should_stop(is_long_call)` is true, with WaitInterrupted or OutcomeUnknown.
Ref CallInterruptibly(PyObject* module, const Arguments& arguments);

}  // namespace larder::python
