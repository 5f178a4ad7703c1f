#pragma once

#include <mutex>

namespace larder {

// Held during fork and while a Client's descriptors or mappings change, so that a child inherits a
// consistent state. Its holder must not wait for another process.
class ForkLock {
 public:
  ForkLock();

 private:
  std::lock_guard<std::mutex> lock_;
};

// An object with state that a forked child must not share with its parent.
class ForkListener {
 public:
  // Runs in the single-threaded child, if the object is registered.
  virtual void AfterForkInChild() noexcept = 0;

 protected:
  ~ForkListener() = default;

  void RegisterForFork(const ForkLock& fork_lock);
  void UnregisterForFork(const ForkLock& fork_lock);
};

}  // namespace larder
