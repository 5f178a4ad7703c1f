// The host's limits on the cache size. Exceeding a cgroup limit causes an OOM kill, not an error,
// so a maxmemory that does not fit must be rejected in advance.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

namespace larder {

// In bytes. Absent means unlimited.
struct HostLimits {
  std::optional<std::uint64_t> shm_size;
  std::uint64_t shm_used_by_others = 0;  // Excludes the cache's own segment, which it will reuse.
  std::optional<std::uint64_t> cgroup;
  std::uint64_t ram = 0;
  // RLIMIT_AS, RLIMIT_DATA and RLIMIT_FSIZE of this process.
  std::optional<std::uint64_t> address_space;
  std::optional<std::uint64_t> data_size;
  std::optional<std::uint64_t> file_size;
};

HostLimits ReadHostLimits(const std::filesystem::path& cache_dir);

// The lowest memory limit on this process's cgroup and its ancestors, in version 1 or 2. That
// includes memory.high, above which the kernel throttles the daemon. `root` holds proc/ and sys/.
std::optional<std::uint64_t> ReadCgroupLimit(const std::filesystem::path& root);

// Half of the smallest memory limit, or less if that would not fit, and at least 1 MiB.
std::uint64_t ComputeAutomaticMaxmemory(const HostLimits& host);

// Throws a ConfigError at `source_location` if a full cache of `maxmemory` exceeds a host limit.
void CheckMaxmemoryFits(std::uint64_t maxmemory, const HostLimits& host,
                        std::string_view source_location);

}  // namespace larder
