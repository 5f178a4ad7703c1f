#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "proto/segment/entry.h"

namespace larder {

// A set of keys, and whether any was written, deleted, evicted or given another deadline since it
// was added. Pass it to Store::Unwatch before it is destroyed.
class Watch {
 public:
  Watch() = default;
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  // Expiry counts too, even if the entry has yet to be reclaimed.
  bool HasChanged(std::int64_t now_ms) const { return changed_ || earliest_deadline_ <= now_ms; }
  // Its approximate private memory use.
  std::size_t bytes() const { return bytes_; }

 private:
  friend class WatchRegistry;

  std::vector<std::string_view> keys_;  // They point into WatchRegistry.
  Deadline earliest_deadline_ = kMaxDeadline;
  std::size_t bytes_ = 0;
  bool changed_ = false;
};

class WatchRegistry {
 public:
  void Add(Watch& watch, std::string_view key, Deadline deadline) {
    constexpr std::size_t kBytesPerWatchedKey = 300;
    auto& [name, watchers] = *watchers_.try_emplace(std::string(key)).first;
    if (!watchers.insert(&watch).second) return;
    watch.keys_.emplace_back(name);
    watch.bytes_ += kBytesPerWatchedKey + key.size();
    if (deadline != kNoDeadline)
      watch.earliest_deadline_ = std::min(watch.earliest_deadline_, deadline);
  }

  // Also resets `watch` to its initial state.
  void Remove(Watch& watch) {
    for (const std::string_view key : std::exchange(watch.keys_, {})) {
      const auto found = watchers_.find(key);
      found->second.erase(&watch);
      if (found->second.empty()) watchers_.erase(found);
    }
    watch.earliest_deadline_ = kMaxDeadline;
    watch.bytes_ = 0;
    watch.changed_ = false;
  }

  void RecordChange(std::string_view key) {
    if (!watchers_.empty()) [[unlikely]] {
      NotifyWatchers(key);
    }
  }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  void NotifyWatchers(std::string_view key) {
    const auto found = watchers_.find(key);
    if (found == watchers_.end()) return;
    for (Watch* watch : found->second) watch->changed_ = true;
  }

  std::unordered_map<std::string, std::unordered_set<Watch*>, Hash, std::equal_to<>> watchers_;
};

}  // namespace larder
