#include "daemon/config/host_limits.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "daemon/config/error.h"
#include "daemon/memory/sizing.h"
#include "proto/base/limits.h"
#include "proto/base/mapping.h"
#include "proto/ipc/segment_name.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder {
namespace {

namespace fs = std::filesystem;

// A full cache's shared pages are at most 1.1 * maxmemory plus this.
constexpr std::uint64_t kSegmentOverhead = 8 * kMiB;
// The daemon's private memory, which /dev/shm does not count.
constexpr std::uint64_t kDaemonOverhead = 16 * kMiB;

// A resource limit that a full cache must fit within.
struct MemoryLimit {
  std::uint64_t size;
  std::uint64_t available;
  std::uint64_t overhead;
  std::string description;
  std::string_view remedy;
  std::uint64_t maxmemory_tenths = 11;  // Usage besides `overhead`, in tenths of maxmemory.

  std::uint64_t ComputeLargestMaxmemory() const {
    return (available - std::min(available, overhead)) * 10 / maxmemory_tenths;
  }
};

std::vector<MemoryLimit> ListMemoryLimits(const HostLimits& host) {
  constexpr std::uint64_t kBothOverheads = kSegmentOverhead + kDaemonOverhead;
  std::vector<MemoryLimit> limits;
  if (host.shm_size) {
    const std::uint64_t available = *host.shm_size - host.shm_used_by_others;
    limits.push_back({*host.shm_size, available, kSegmentOverhead,
                      FormatText("/dev/shm has {} available of {}", FormatSize(available),
                                 FormatSize(*host.shm_size)),
                      "enlarge /dev/shm (mount -o remount,size=...; in Docker, --shm-size)"});
  }
  if (host.cgroup && *host.cgroup < host.ram) {
    limits.push_back(
        {*host.cgroup, *host.cgroup, kBothOverheads,
         "the cgroup's memory limit is " + FormatSize(*host.cgroup),
         "raise that limit (in systemd, MemoryMax and MemoryHigh; in Docker, --memory)"});
  }
  limits.push_back({host.ram, host.ram, kBothOverheads,
                    FormatText("the host has {} of RAM", FormatSize(host.ram)), "add memory"});
  // The cache does not share these limits with applications, so `size` is unbounded.
  const auto add_resource_limit = [&](std::optional<std::uint64_t> limit, std::string_view name,
                                      std::uint64_t overhead, std::uint64_t tenths,
                                      std::string_view remedy) {
    if (!limit) return;
    limits.push_back({UINT64_MAX, *limit, overhead,
                      FormatText("the {} limit is {}", name, FormatSize(*limit)), remedy, tenths});
  };
  const std::uint64_t private_bytes = EstimatePrivateAddressSpace();
  add_resource_limit(host.address_space, "address space", kFixedLayoutBytes + private_bytes,
                     kAddressSpaceTenths, "raise ulimit -v (in systemd, LimitAS)");
  // The eviction policy's ghost entries, the page table and the expiry hints are private memory.
  add_resource_limit(host.data_size, "data size", private_bytes, 1,
                     "raise ulimit -d (in systemd, LimitDATA)");
  add_resource_limit(host.file_size, "file size", kFixedLayoutBytes, kFileTenths,
                     "raise ulimit -f (in systemd, LimitFSIZE)");
  return limits;
}

// Returns the number after `label` in a file, or its first token if `label` is empty. Returns
// UINT64_MAX if there is none, as when the file is missing or contains "max".
std::uint64_t ReadLimit(const fs::path& path, std::string_view label = {}) {
  std::ifstream file(path);
  std::string token;
  while (token != label && file >> token) {
  }
  std::uint64_t limit = 0;
  return file >> limit ? limit : UINT64_MAX;
}

// Missing levels are harmless: a container may have its own cgroup mounted as the top one.
std::uint64_t ReadLowestCgroupLimit(const fs::path& cgroup, fs::path level) {
  std::uint64_t lowest = UINT64_MAX;
  for (const fs::path& component : "." / cgroup.relative_path()) {
    level /= component;
    lowest = std::min({lowest, ReadLimit(level / "memory.max"), ReadLimit(level / "memory.high"),
                       ReadLimit(level / "memory.limit_in_bytes"),
                       // Version 1 also reports ancestors outside the mount.
                       ReadLimit(level / "memory.stat", "hierarchical_memory_limit")});
  }
  return lowest;
}

// A limit far above the largest segment counts as none, which prevents overflow in MemoryLimit.
std::optional<std::uint64_t> FindResourceLimit(int resource) {
  const std::uint64_t limit = GetResourceLimit(resource);
  return limit > 4 * kMaxSegmentBytes ? std::nullopt : std::optional(limit);
}

}  // namespace

std::optional<std::uint64_t> ReadCgroupLimit(const fs::path& root) {
  const fs::path mounts = root / "sys/fs/cgroup";
  std::uint64_t lowest = UINT64_MAX;
  std::ifstream memberships(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string cgroup;
  while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, cgroup)) {
    if (controllers.empty() || controllers.contains("memory")) {
      lowest = std::min(lowest, ReadLowestCgroupLimit(cgroup, mounts / controllers));
    }
  }
  return lowest == UINT64_MAX ? std::nullopt : std::optional(lowest);
}

HostLimits ReadHostLimits(const fs::path& cache_dir) {
  HostLimits host{
      .cgroup = ReadCgroupLimit("/"),
      .ram = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE)),
      .address_space = FindResourceLimit(RLIMIT_AS),
      .data_size = FindResourceLimit(RLIMIT_DATA),
      .file_size = FindResourceLimit(RLIMIT_FSIZE)};
  const fs::path shm = "/dev/shm";
  struct statvfs space{};
  // An unlimited tmpfs reports no blocks.
  if (::statvfs(shm.c_str(), &space) == 0 && space.f_blocks != 0) {
    struct stat segment{};
    const bool exists = ::stat((shm / FindSegmentName(cache_dir)).c_str(), &segment) == 0;
    const std::uint64_t segment_bytes = exists ? segment.st_blocks * S_BLKSIZE : 0;
    const std::uint64_t used = (space.f_blocks - space.f_bavail) * space.f_frsize;
    host.shm_size = space.f_blocks * space.f_frsize;
    host.shm_used_by_others = used - std::min(used, segment_bytes);
  }
  return host;
}

std::uint64_t ComputeAutomaticMaxmemory(const HostLimits& host) {
  std::uint64_t maxmemory = UINT64_MAX;
  for (const MemoryLimit& limit : ListMemoryLimits(host)) {
    maxmemory = std::min({maxmemory, limit.size / 2, limit.ComputeLargestMaxmemory()});
  }
  return std::max(maxmemory / kMiB * kMiB, kMiB);
}

void CheckMaxmemoryFits(std::uint64_t maxmemory, const HostLimits& host,
                        std::string_view source_location) {
  const MemoryLimit tightest =
      std::ranges::min(ListMemoryLimits(host), {}, &MemoryLimit::ComputeLargestMaxmemory);
  const std::uint64_t largest = tightest.ComputeLargestMaxmemory();
  if (maxmemory <= largest) return;
  const auto required = static_cast<std::uint64_t>(std::min<__uint128_t>(
      __uint128_t{maxmemory} * tightest.maxmemory_tenths / 10 + tightest.overhead, UINT64_MAX));
  const std::string lower_remedy =
      largest < kMiB ? "" : FormatText("lower maxmemory to {}mb or ", largest / kMiB);
  throw ConfigError(
      source_location,
      FormatText("a maxmemory of {} needs {} with overhead, but {}; {}{}", FormatSize(maxmemory),
                 FormatSize(required), tightest.description, lower_remedy, tightest.remedy),
      ConfigError::Kind::kRejected);
}

}  // namespace larder
