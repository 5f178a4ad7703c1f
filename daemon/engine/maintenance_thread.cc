#include "daemon/engine/maintenance_thread.h"

#include <pthread.h>

#include "daemon/engine/engine.h"

namespace larder {
namespace {

constexpr auto kIdleInterval = std::chrono::milliseconds(100);
// Under contention, a sleep between batches lets other threads lock the store. It also keeps this
// thread from exhausting its time slice and being preempted while it holds the mutex.
constexpr auto kContendedPause = std::chrono::microseconds(50);
constexpr auto kNoPause = std::chrono::microseconds(0);
constexpr std::int64_t kContentionWindowMs = 20;
constexpr std::int64_t kReconcileIntervalMs = 1000;

}  // namespace

void MaintenanceThread::Wake() {
  const std::lock_guard lock(mutex_);
  woken_ = true;
  changed_.notify_all();
}

bool MaintenanceThread::CheckLiveness(std::chrono::milliseconds timeout) {
  Wake();
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, timeout, [this, initial_count = batch_count_] {
    return batch_count_ != initial_count;
  });
}

std::chrono::microseconds MaintenanceThread::RunBatch() {
  engine_.UpdateSuspendedTime();
  const LockedStore store = engine_.LockStore();
  if (store.sequence_number() != last_sequence_number_ + 1) contended_ms_ = store->now_ms();
  last_sequence_number_ = store.sequence_number();
  if (store->now_ms() - reconciled_ms_ >= kReconcileIntervalMs) {
    reconciled_ms_ = store->now_ms();
    store->ReconcileMemory();
  }
  if (!store->Maintain()) return kIdleInterval;
  return store->now_ms() - contended_ms_ < kContentionWindowMs ? kContendedPause : kNoPause;
}

void MaintenanceThread::Run(const std::stop_token& stop) {
  ::pthread_setname_np(::pthread_self(), "evictor");
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    woken_ = false;
    lock.unlock();
    const std::chrono::microseconds pause = RunBatch();
    lock.lock();
    ++batch_count_;
    changed_.notify_all();
    if (pause != kNoPause) changed_.wait_for(lock, stop, pause, [this] { return woken_; });
  }
}

}  // namespace larder
