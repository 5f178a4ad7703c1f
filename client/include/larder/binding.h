// Hooks for language bindings. Most C++ programs do not need them.
#pragma once

#include <chrono>
#include <cstddef>

namespace larder {

// The destination of a read.
class ValueSink {
 public:
  // Returns a buffer of `size` bytes, or null to skip the copy. A read that races with a write
  // calls it again, and may then miss. The last buffer holds the value. A call with the same `size`
  // as the previous one must return the same buffer, unmodified.
  virtual char* Reserve(std::size_t size) = 0;

 protected:
  ~ValueSink() = default;
};

// While it exists, it is notified before every sleep in the Client calls of the thread that created
// it. Create it on the stack around a call, which costs a few instructions. Only the innermost
// observer is notified.
class WaitObserver {
 public:
  WaitObserver(const WaitObserver&) = delete;
  WaitObserver& operator=(const WaitObserver&) = delete;

  // Called after a brief spin, before each sleep of at most 20 ms. Returning false cancels the call
  // with kInterrupted, or kOutcomeUnknown if the daemon had started the write; it is then not
  // called again. The Client may be locked, so a write through it from here fails with
  // kUnavailable.
  virtual bool KeepWaiting() noexcept = 0;
  // Called if the daemon had already started the cancelled write. Returning true resumes the wait,
  // so that the call returns the actual result instead of kOutcomeUnknown.
  virtual bool Reconsider() noexcept { return false; }

 protected:
  WaitObserver();
  ~WaitObserver();

  // Limits later sleeps to `longest`. Use zero if the observer implements its own sleep.
  void LimitSleeps(std::chrono::nanoseconds longest) { longest_sleep_ = longest; }

 private:
  friend class WaitControl;

  WaitObserver* outer_;
  std::chrono::nanoseconds longest_sleep_ = std::chrono::nanoseconds::max();
  bool gave_up_ = false;
};

}  // namespace larder
