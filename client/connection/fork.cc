#include "client/connection/fork.h"

#include <pthread.h>

#include <unordered_set>

#include "client/connection/reader_thread_state.h"
#include "client/connection/segment_mapping.h"

namespace larder {
namespace {

constinit std::mutex fork_mutex;

std::unordered_set<ForkListener*>& GetForkListeners() {
  // Never destroyed: a static Client may outlive it.
  static auto& listeners = *new std::unordered_set<ForkListener*>;
  return listeners;
}

void PrepareToFork() {
  fork_mutex.lock();
  SegmentMapping::BeforeFork();
}

void ResumeInChild() {
  SegmentMapping::AfterForkInChild();
  ReaderThreadState::AfterForkInChild();
  for (ForkListener* listener : GetForkListeners()) listener->AfterForkInChild();
  fork_mutex.unlock();
}

// Priority 101 runs before any static Client is constructed, and before any thread can fork.
[[gnu::constructor(101)]] void RegisterForkHandlers() {
  ::pthread_atfork(PrepareToFork, [] { fork_mutex.unlock(); }, ResumeInChild);
}

}  // namespace

ForkLock::ForkLock() : lock_(fork_mutex) {}

void ForkListener::RegisterForFork(const ForkLock& /*fork_lock*/) {
  GetForkListeners().insert(this);
}
void ForkListener::UnregisterForFork(const ForkLock& /*fork_lock*/) {
  GetForkListeners().erase(this);
}

}  // namespace larder
