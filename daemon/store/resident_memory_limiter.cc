#include "daemon/store/resident_memory_limiter.h"

#include <sys/statvfs.h>

#include <algorithm>

#include "daemon/log/log.h"

namespace larder {
namespace {

constexpr std::uint64_t kHomesPerCompactionStep = 96;

// Increasing thresholds up to the documented bound. The gap above the stall threshold fits both
// copies of a window of inherited entries.
constexpr std::uint64_t ComputeCompactionThreshold(std::uint64_t bytes) {
  return bytes + bytes / 40 + kMiB;
}
constexpr std::uint64_t ComputeAssistThreshold(std::uint64_t bytes) {
  return bytes + bytes / 30 + kMiB;
}
constexpr std::uint64_t ComputeStallThreshold(std::uint64_t bytes) {
  return bytes + bytes / 13 + 3 * kMiB;
}
constexpr std::uint64_t ComputePageLimit(std::uint64_t bytes) {
  return bytes + bytes / 10 + 7 * kMiB;
}

// Idle pages let later writes avoid system calls.
constexpr std::uint64_t ComputeIdlePageLimit(std::uint64_t bytes) {
  return std::min(bytes / 8, bytes / 64 + 3 * kHugePage) + 256 * kKiB;
}

}  // namespace

ResidentMemoryLimiter::ResidentMemoryLimiter(const SegmentFile& segment, PageAllocator& pages,
                                             Keyspace& keys, MemoryLimiter& limiter)
    : segment_(segment),
      pages_(pages),
      keys_(keys),
      limiter_(limiter),
      compactor_(keys, limiter),
      base_bytes_(limiter.used_bytes()) {}

void ResidentMemoryLimiter::Configure() {
  // After maxmemory is lowered, the thresholds decrease with page use, so that the maintenance
  // thread frees the pages instead of the next writer.
  const std::uint64_t occupied_bytes = std::max(limiter_.used_bytes(), pages_.used_bytes());
  base_bytes_ = std::max(limiter_.maxmemory(), std::min(base_bytes_, occupied_bytes));
  assist_threshold_ = ComputeAssistThreshold(base_bytes_);
  stall_threshold_ = ComputeStallThreshold(base_bytes_);
  pages_.set_resident_limit(ComputePageLimit(base_bytes_));
  // Draining allocates pages at full speed without growing the cache, so do not preallocate.
  pages_.set_preallocation_enabled(!compactor_.is_draining());
}

std::uint64_t ResidentMemoryLimiter::GetFragmentedBytes() const {
  return pages_.used_bytes() - std::min(pages_.used_bytes(), keys_.used_bytes());
}

bool ResidentMemoryLimiter::Compact(std::uint64_t home_count) {
  unreclaimable_bytes_ = std::min(unreclaimable_bytes_, GetFragmentedBytes());
  if (!compactor_.is_mid_pass() && unreclaimable_bytes_ != 0 &&
      GetFragmentedBytes() < unreclaimable_bytes_ + 256 * kKiB) {
    return false;
  }
  if (!compactor_.Run(home_count)) return true;
  unreclaimable_bytes_ = GetFragmentedBytes() + 1;
  return false;
}

void ResidentMemoryLimiter::AssistCompaction(std::uint64_t bytes) {
  // The compactor must not use the memory that was reclaimed for this write.
  limiter_.AddReservation(bytes);
  const std::uint64_t previous_bytes =
      std::clamp(page_bytes_at_last_assist_, assist_threshold_, stall_threshold_);
  const std::uint64_t growth_bytes = std::max(pages_.used_bytes(), previous_bytes) - previous_bytes;
  if (growth_bytes != 0) {
    // A round ends within half the distance to the stall threshold.
    const double share = 2 * static_cast<double>(growth_bytes) /
                         static_cast<double>(stall_threshold_ - assist_threshold_);
    Compact(static_cast<std::uint64_t>(share *
                                       static_cast<double>(compactor_.EstimateHomesPerRound())) +
            1);
  }
  // Fragmentation that compaction cannot free never rejects a write that fits maxmemory.
  while (pages_.used_bytes() + bytes > stall_threshold_ && Compact(kHomesPerCompactionStep)) {
  }
  page_bytes_at_last_assist_ = pages_.used_bytes();
  limiter_.ReleaseReservation(bytes);
}

void ResidentMemoryLimiter::HandleHostMemoryFull() {
  // The last reduction of the limit needs time to take effect.
  if (limiter_.excess_bytes() != 0 || std::exchange(lowered_limit_since_check_, true)) return;
  // A chunked write counts as used memory before its pages are allocated.
  const std::uint64_t occupied_bytes = std::min(limiter_.used_bytes(), pages_.used_bytes());
  const std::uint64_t limit = std::max(occupied_bytes - occupied_bytes / 16, kMiB);
  LogError("/dev/shm is full; limiting the cache to {} bytes until it has space again", limit);
  limiter_.SetHostLimit(limit);
}

void ResidentMemoryLimiter::CheckHostMemory() {
  lowered_limit_since_check_ = false;
  pages_.CancelStaleRequests();
  has_untracked_pages_ = has_untracked_pages_ ||
                         segment_.MeasureResidentBytes() > pages_.resident_bytes() + 256 * kKiB;
  struct statvfs filesystem{};
  if (limiter_.limited_by_host() && ::fstatvfs(segment_.fd(), &filesystem) == 0 &&
      filesystem.f_bavail * filesystem.f_frsize + pages_.resident_bytes() - pages_.used_bytes() >
          limiter_.used_bytes() / 8 + kMiB) {
    LogInfo("/dev/shm has space again");
    limiter_.SetHostLimit(0);
    unreclaimable_bytes_ = 0;
  }
}

bool ResidentMemoryLimiter::Maintain() {
  Configure();
  // Far above a lowered limit, most of the entries that would be moved are about to be evicted.
  const bool needs_compaction =
      compactor_.is_draining() ||
      pages_.used_bytes() > ComputeCompactionThreshold(keys_.used_bytes());
  const bool compacting = needs_compaction &&
                          limiter_.excess_bytes() <= limiter_.used_bytes() / 2 &&
                          Compact(kHomesPerCompactionStep);
  // Pages released to a full tmpfs might be impossible to allocate again.
  const bool trimming =
      !limiter_.limited_by_host() && pages_.Trim(ComputeIdlePageLimit(limiter_.used_bytes()));
  has_untracked_pages_ = has_untracked_pages_ && pages_.FreeUntrackedPages();
  return compacting || trimming || has_untracked_pages_;
}

}  // namespace larder
