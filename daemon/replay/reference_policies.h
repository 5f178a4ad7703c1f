// Reference policies that the daemon does not implement. Each returns the miss count.
#pragma once

#include <cstdint>
#include <queue>
#include <utility>

#include "daemon/replay/capacity.h"
#include "daemon/replay/progress.h"
#include "daemon/replay/trace.h"

namespace larder::replay {

// Each request pushes (`get_priority(i)`, key) onto a queue, and `peek` returns the next victim.
// Priorities are unique, so an element is stale if its key has since been given another.
template <typename Queue, typename GetPriority, typename Peek>
std::uint64_t Simulate(const Trace& trace, Capacity capacity, const ProgressCallback& progress,
                       GetPriority get_priority, Peek peek) {
  struct KeyState {
    std::uint32_t priority = 0;
    std::uint32_t cost = 0;  // Zero if absent.
  };
  std::vector<KeyState> key_states(trace.keys.size());
  Queue queue;
  std::uint64_t used = 0;
  std::uint64_t misses = 0;
  for (std::uint32_t i = 0; i < trace.requests.size(); ++i) {
    if (i % kRequestsPerProgressUpdate == 0) progress(i);
    const Request request = trace.requests[i];
    KeyState& entry = key_states[request.key_index];
    if (entry.cost == 0) {
      ++misses;
      const std::uint64_t cost = ComputeCost(trace, request, capacity.unit);
      if (cost > capacity.amount) continue;
      for (; used + cost > capacity.amount; queue.pop()) {
        const auto [priority, key] = peek(queue);
        if (key_states[key].priority == priority) used -= std::exchange(key_states[key].cost, 0);
      }
      used += cost;
      entry.cost = static_cast<std::uint32_t>(cost);
    }
    entry.priority = get_priority(i);
    queue.emplace(entry.priority, request.key_index);
  }
  return misses;
}

using EvictionCandidate = std::pair<std::uint32_t, std::uint32_t>;  // Priority and key.

inline std::uint64_t CountExactLruMisses(const Trace& trace, Capacity capacity,
                                         const ProgressCallback& progress) {
  return Simulate<std::queue<EvictionCandidate>>(
      trace, capacity, progress, [](std::uint32_t i) { return i; },
      [](const auto& queue) { return queue.front(); });
}

// Evicts the key whose next use is furthest away. With entries of one size, no policy that admits
// every key does better.
inline std::uint64_t CountBeladyMisses(const Trace& trace, Capacity capacity,
                                       const ProgressCallback& progress) {
  const auto count = static_cast<std::uint32_t>(trace.requests.size());
  std::vector<std::uint32_t> next_use(count);
  std::vector<std::uint32_t> next_use_by_key(trace.keys.size());
  for (std::uint32_t i = count; i-- > 0;) {
    const std::uint32_t next = std::exchange(next_use_by_key[trace.requests[i].key_index], i);
    next_use[i] = next != 0 ? next : count + i;
  }
  return Simulate<std::priority_queue<EvictionCandidate>>(
      trace, capacity, progress, [&](std::uint32_t i) { return next_use[i]; },
      [](const auto& queue) { return queue.top(); });
}

}  // namespace larder::replay
