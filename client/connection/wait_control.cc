#include "client/connection/wait_control.h"

#include <algorithm>
#include <utility>

namespace larder {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local WaitObserver* innermost_observer =
    nullptr;

}  // namespace

WaitObserver::WaitObserver() : outer_(std::exchange(innermost_observer, this)) {}
WaitObserver::~WaitObserver() { innermost_observer = outer_; }

bool WaitControl::MaySleep() {
  WaitObserver* observer = innermost_observer;
  if (observer == nullptr || observer->gave_up_) return observer == nullptr;
  // Calls made from the observer, such as by a signal handler, are not observed.
  innermost_observer = nullptr;
  observer->gave_up_ = !observer->KeepWaiting();
  innermost_observer = observer;
  return !observer->gave_up_;
}

std::int64_t WaitControl::GetMaxSleepNs() {
  if (innermost_observer == nullptr) return kMaxSleepNs;
  return std::clamp<std::int64_t>(innermost_observer->longest_sleep_.count(), 0, kMaxSleepNs);
}

bool WaitControl::TryResume() {
  innermost_observer->gave_up_ = !innermost_observer->Reconsider();
  return !innermost_observer->gave_up_;
}

bool WaitControl::HasObserver() { return innermost_observer != nullptr; }

bool WaitControl::IsCancelled() {
  return innermost_observer != nullptr && innermost_observer->gave_up_;
}

}  // namespace larder
