#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <mutex>

namespace larder {

// A timed mutex that records its owner, so that a signal handler can detect a self-deadlock.
class OwnerTrackingMutex {
 public:
  // NOLINTBEGIN(readability-identifier-naming): std::unique_lock requires these names.
  bool try_lock() { return RecordOwner(mutex_.try_lock()); }
  bool try_lock_until(std::chrono::system_clock::time_point deadline) {
    return RecordOwner(mutex_.try_lock_until(deadline));
  }
  void unlock() {
    owner_.store({}, std::memory_order_relaxed);
    mutex_.unlock();
  }
  // NOLINTEND(readability-identifier-naming)

  bool IsLockedByThisThread() const {
    const pthread_t owner = owner_.load(std::memory_order_relaxed);
    return owner != pthread_t{} && ::pthread_equal(owner, ::pthread_self()) != 0;
  }

 private:
  bool RecordOwner(bool locked) {
    if (locked) owner_.store(::pthread_self(), std::memory_order_relaxed);
    return locked;
  }

  std::timed_mutex mutex_;
  // Relaxed: a thread compares it only with its own id, which no other thread stores.
  std::atomic<pthread_t> owner_{};
};

}  // namespace larder
