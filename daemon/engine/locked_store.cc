#include "daemon/engine/locked_store.h"

#include "proto/base/waiting.h"

namespace larder {

void StoreMutex::WaitInQueue() {
  // Most critical sections end sooner than a sleep and a wake-up would.
  constexpr int kSpinsBeforeSleep = 200;
  waiter_count_.fetch_add(1, std::memory_order_relaxed);
  const std::lock_guard first_in_queue(queue_mutex_);
  int spins = 0;
  for (; spins < kSpinsBeforeSleep && !mutex_.try_lock(); ++spins) CpuRelax();
  if (spins == kSpinsBeforeSleep) mutex_.lock();
  waiter_count_.fetch_sub(1, std::memory_order_relaxed);
}

}  // namespace larder
