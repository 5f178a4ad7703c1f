// Resolves Settings into CacheSettings. All functions throw ConfigError.
#pragma once

#include <filesystem>
#include <vector>

#include "daemon/config/cache_settings.h"
#include "daemon/config/settings.h"

namespace larder {

struct SettingSources {
  std::filesystem::path file;  // Empty if there is none.
  std::vector<Assignment> flags;

  // Applies the defaults, the file and the flags, in that order. The result's `dir` is absolute.
  Settings Load() const;
};

MirrorScope MakeMirrorScope(const Settings& settings);

// Looks up the groups and checks maxmemory against the host's limits. `settings.dir` must be set,
// as it is by Load. A maxmemory up to `running_maxmemory` is not checked, so that it can be lowered
// on a host that is out of memory.
CacheSettings ResolveSettings(const Settings& settings, std::uint64_t running_maxmemory = 0);

}  // namespace larder
