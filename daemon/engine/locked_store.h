#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <thread>

#include "daemon/store/store.h"
#include "proto/base/check.h"

namespace larder {

// The mutex of the store. A thread that relocks repeatedly cannot starve a waiting thread. It is
// private to the process, so no client can ever hold it.
class StoreMutex {
 public:
  void lock() {
    LARDER_CHECK(!IsHeldByThisThread());
    if (waiter_count_.load(std::memory_order_relaxed) != 0 || !mutex_.try_lock()) WaitInQueue();
    owner_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  }
  void unlock() {
    LARDER_CHECK(IsHeldByThisThread());
    owner_.store({}, std::memory_order_relaxed);
    mutex_.unlock();
  }
  bool IsHeldByThisThread() const {
    return owner_.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }

 private:
  void WaitInQueue();

  std::mutex mutex_;
  std::mutex queue_mutex_;
  std::atomic<int> waiter_count_{0};    // Relaxed: it only decides who goes through queue_mutex_.
  std::atomic<std::thread::id> owner_;  // Relaxed: a thread compares it only with its own id.
};

// One critical section: the store, with its time set, until this goes out of scope. Other writers
// see all of its changes or none.
class LockedStore {
 public:
  Store* operator->() const { return &**this; }
  Store& operator*() const {
    LARDER_DCHECK(lock_.owns_lock() && lock_.mutex()->IsHeldByThisThread());
    return *store_;
  }

  // When the mutex was acquired, on CLOCK_MONOTONIC.
  std::int64_t locked_at_ns() const { return locked_at_ns_; }
  // How many critical sections have begun, this one included.
  std::uint64_t sequence_number() const { return sequence_number_; }

 private:
  friend class Engine;
  LockedStore(Store& store, StoreMutex& mutex) : store_(&store), lock_(mutex) {}

  Store* store_;
  std::unique_lock<StoreMutex> lock_;
  std::int64_t locked_at_ns_ = 0;
  std::uint64_t sequence_number_ = 0;
};

}  // namespace larder
