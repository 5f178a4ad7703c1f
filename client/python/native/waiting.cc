#include "client/python/native/waiting.h"

#include <cxxabi.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "proto/base/clock.h"

namespace larder::python {
namespace {

constexpr std::int64_t kBriefWaitNs = kNsPerMs;
// The interval at which signal handlers and greenlets run.
constexpr std::int64_t kYieldIntervalNs = 10 * kNsPerMs;

struct WaitPolicy {
  bool is_inline = false;
  std::int64_t brief_wait_ns = kBriefWaitNs;
  PyObject* should_stop = nullptr;  // Borrowed from the arguments of call_interruptibly.
};

constinit thread_local WaitPolicy wait_policy;
constinit thread_local int signal_check_depth = 0;

PyObject* GetPolicyArgument(const Arguments& arguments) {
  if (arguments.count < 2) Raise(PyExc_TypeError, "expected at least 2 arguments");
  return arguments.values[0];
}

// Calls the second argument with those that follow it.
Ref CallWithPolicy(const WaitPolicy& policy, const Arguments& arguments) {
  const WaitPolicy previous = std::exchange(wait_policy, policy);
  PyObject* result = PyObject_Vectorcall(arguments.values[1], arguments.values + 2,
                                         arguments.count - 2, arguments.keywords);
  wait_policy = previous;
  return TakeReference(result);
}

// A handler's own calls are not subject to the policy of the call that it interrupts.
void RunSignalHandlers() {
  const WaitPolicy previous = std::exchange(wait_policy, {});
  ++signal_check_depth;
  const int status = PyErr_CheckSignals();
  --signal_check_depth;
  wait_policy = previous;
  CheckStatus(status);
}

// During interpreter shutdown, a daemon thread that acquires the GIL is unwound, which would run
// destructors without the GIL. Block the thread forever instead, as later Python versions do.
template <typename Body>
void BlockOnForcedUnwind(Body body) {
  try {
    body();
  } catch (const abi::__forced_unwind&) {
    while (true) ::pause();
  }
}

bool SleepInGevent(std::int64_t nanoseconds) {
  const Ref sleep = ImportAttribute("larder._waiting", "sleep_in_gevent");
  const double seconds = static_cast<double>(nanoseconds) / kNsPerSecond;
  return TakeReference(PyObject_CallFunction(sleep.get(), "d", seconds)).get() == Py_True;
}

}  // namespace

void Waiter::ExpectLongCall() {
  if (wait_policy.is_inline) Raise(MakeException({ErrorCode::kInterrupted}));
  // The call then ends at its first wait.
  if (IsStopRequested()) return;
  long_call_ = true;
  next_yield_ns_ = ReadClockNs() + kYieldIntervalNs;
  saved_thread_state_ = PyEval_SaveThread();
}

void Waiter::ExpectUpstreamWrite() {
  if (wait_policy.is_inline) Raise(MakeException({ErrorCode::kInterrupted}));
}

bool Waiter::CanYieldToThisThread() {
  if (signal_check_depth > 0) return false;
  return IsTrue(
      TakeReference(PyObject_CallNoArgs(ImportAttribute("larder._waiting", "is_in_greenlet").get()))
          .get());
}

bool Waiter::KeepWaiting() noexcept {
  bool should_continue = false;
  BlockOnForcedUnwind([&] {
    try {
      should_continue = ShouldContinue(ReadClockNs());
    } catch (const PythonError&) {
      raised_ = true;
    }
  });
  return should_continue;
}

bool Waiter::ShouldContinue(std::int64_t now_ns) {
  if (first_sleep_ns_ == 0) first_sleep_ns_ = now_ns;
  const std::int64_t waited_ns = now_ns - first_sleep_ns_;
  if (!long_call_ && waited_ns < wait_policy.brief_wait_ns) {
    LimitSleeps(std::chrono::nanoseconds(wait_policy.brief_wait_ns - waited_ns));
    return true;
  }
  if (wait_policy.is_inline && !write_started_) return false;
  if (now_ns < next_yield_ns_) return true;
  AcquireGil();
  if (IsStopRequested()) return false;
  YieldToInterpreter(waited_ns);
  return true;
}

bool Waiter::IsStopRequested() const {
  PyObject* should_stop = wait_policy.should_stop;
  return should_stop != nullptr &&
         IsTrue(TakeReference(PyObject_CallOneArg(should_stop, ToPyBool(long_call_).get())).get());
}

bool Waiter::Reconsider() noexcept {
  write_started_ = true;
  return !raised_ && wait_policy.is_inline;
}

void Waiter::YieldToInterpreter(std::int64_t waited_ns) {
  RunSignalHandlers();
  // A long call must resume its work soon. Any other call is blocked, and can sleep only in gevent.
  const bool yielded =
      SleepInGevent(long_call_ ? kBriefWaitNs : std::min(waited_ns / 8, kYieldIntervalNs));
  const std::int64_t sleep_ns = yielded && !long_call_ ? 0 : kYieldIntervalNs;
  LimitSleeps(std::chrono::nanoseconds(sleep_ns));
  next_yield_ns_ = ReadClockNs() + sleep_ns;
  saved_thread_state_ = PyEval_SaveThread();
}

void Waiter::RestoreThreadState() noexcept {
  BlockOnForcedUnwind(
      [this] { PyEval_RestoreThread(std::exchange(saved_thread_state_, nullptr)); });
}

Ref CallInline(PyObject* /*module*/, const Arguments& arguments) {
  const bool may_block = IsTrue(GetPolicyArgument(arguments));
  return CallWithPolicy({.is_inline = true, .brief_wait_ns = may_block ? kBriefWaitNs : 0},
                        arguments);
}

Ref CallInterruptibly(PyObject* /*module*/, const Arguments& arguments) {
  return CallWithPolicy({.brief_wait_ns = 0, .should_stop = GetPolicyArgument(arguments)},
                        arguments);
}

}  // namespace larder::python
