// Needs larder_daemon_cache and larder_client.
#pragma once

#include <larder/client.h>
#include <sys/mman.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>

#include "daemon/cache/cache.h"
#include "proto/base/limits.h"
#include "proto/ipc/directory.h"
#include "proto/ipc/segment_name.h"
#include "tests/support/temp_dir.h"
#include "tests/support/wait_until.h"

namespace larder::test {

inline Client OpenOrThrow(const std::filesystem::path& dir,
                          const OpenOptions& options = {.timeout = kTestTimeout}) {
  Result<Client> client = Client::Open(dir, options);
  if (!client) throw std::runtime_error(client.error().message);
  return std::move(*client);
}

// The daemon's core inside the test process, for direct access to its stats and for sanitizer
// coverage. Clients connect through its socket, from threads or from other processes.
class LocalCache {
 public:
  explicit LocalCache(std::uint64_t maxmemory, std::string_view policy = "noeviction")
      : settings{.maxmemory = maxmemory,
                 .eviction = {.policy = *FindPolicy(policy)},
                 .segment_bytes = 4 * kGiB} {
    Restart();
  }
  ~LocalCache() {
    cache_.reset();
    ::shm_unlink(ComputeSegmentName(dir()).c_str());
  }

  const std::filesystem::path& dir() const { return temp_dir_.path(); }
  Cache* operator->() { return &*cache_; }
  Client Open(const OpenOptions& options = {.timeout = kTestTimeout}) const {
    return OpenOrThrow(dir(), options);
  }
  std::uint64_t GetStat(std::string_view name) {
    return GetStatValue(cache_->stats().CollectStats(), name);
  }

  // Both apply `settings`.
  void Configure() { cache_->Configure(settings); }
  void Restart() { cache_.emplace(dir(), settings); }

  CacheSettings settings;

 private:
  TempDir temp_dir_;
  std::optional<Cache> cache_;
};

}  // namespace larder::test
