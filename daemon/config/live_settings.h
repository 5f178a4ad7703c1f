#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <string_view>
#include <vector>

#include "daemon/config/cache_settings.h"
#include "daemon/config/resolve.h"
#include "daemon/config/settings.h"

namespace larder {

// The settings of a running daemon, shared by all front ends. Thread-safe. A method that throws
// ConfigError has changed nothing. `requester` is for the log.
class LiveSettings {
 public:
  // Applies new settings, or throws and changes nothing.
  using ApplyFn = std::move_only_function<void(const CacheSettings&)>;

  // The cache was started with `resolved`.
  LiveSettings(SettingSources sources, Settings settings, const CacheSettings& resolved,
               ApplyFn apply);

  Settings Get() const;
  AccessGroups GetGroups() const;

  // Applies every change or none, and returns the result.
  Settings Set(const std::vector<Assignment>& changes, std::string_view requester);

  // Writes the running live settings to the config file, and returns its path. Other settings are
  // not written, because the file may hold values for the next start.
  std::filesystem::path Save(std::string_view requester);

  // Reloads the file and the flags, except for settings that need a restart.
  void Reload();

 private:
  void Commit(const Settings& next, const CacheSettings& resolved, std::string_view requester);

  const SettingSources sources_;
  ApplyFn apply_;

  // change_mutex_ serializes changes, which may block on disk I/O or the group database. The fields
  // below are written under both mutexes and read under either, so readers never block for long.
  std::mutex change_mutex_;
  mutable std::mutex read_mutex_;
  Settings settings_;
  CacheSettings resolved_;
};

}  // namespace larder
