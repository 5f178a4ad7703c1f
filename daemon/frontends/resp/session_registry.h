#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string_view>

#include "daemon/frontends/context.h"
#include "daemon/frontends/resp/session.h"
#include "daemon/stats/histogram.h"
#include "proto/base/clock.h"

namespace larder::resp {

// All sessions and their shared state. The public fields require the store mutex.
class SessionRegistry {
 public:
  explicit SessionRegistry(const FrontendContext& context) : context_(context) {}

  const FrontendContext& context() const { return context_; }
  LiveSettings& settings() const { return context_.settings; }

  void Add(Session& session) {
    session.info.id = context_.clients.AllocateClientId();
    session.connected_ms = session.last_active_ms = ReadClockNs(CLOCK_BOOTTIME) / kNsPerMs;
    context_.clients.AddClient(session.info.id, [&session] { return session.info; });
    const std::lock_guard lock(sessions_mutex_);
    sessions_[session.info.id] = &session;
  }

  // May lock the store mutex.
  void Remove(Session& session) {
    if (session.watch.bytes() != 0) context_.engine.LockStore()->Unwatch(session.watch);
    context_.clients.RemoveClient(session.info.id);
    const std::lock_guard lock(sessions_mutex_);
    sessions_.erase(session.info.id);
  }

  // Visits in id order. Requires the store mutex, under which commands modify their sessions.
  void ForEachSession(const auto& visit) const {
    LARDER_DCHECK(context_.engine.IsLockedByThisThread());
    const std::lock_guard lock(sessions_mutex_);
    for (const auto& [id, session] : sessions_) visit(*session);
  }

  // These two are also read without the store mutex. Relaxed: they publish no other data.
  std::atomic<bool> stopping = false;
  std::atomic<std::uint32_t> writes_until_sample = kEventsPerSample;  // In batches, from 1.

  std::uint64_t command_count = 0;
  std::uint64_t error_count = 0;
  // The value of each counter at the last CONFIG RESETSTAT.
  std::map<std::string_view, std::uint64_t> counter_baselines;

 private:
  const FrontendContext context_;
  mutable std::mutex sessions_mutex_;
  std::map<std::uint64_t, const Session*> sessions_;  // By id.
};

// The memory limit of all sessions. It fits the largest value in both a request and a reply.
inline std::uint64_t ComputeBufferBudget(std::uint64_t maxmemory) {
  return 128 * kMiB + 2 * std::min<std::uint64_t>(maxmemory, kMaxValueBytes);
}

}  // namespace larder::resp
