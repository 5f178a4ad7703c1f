#include "daemon/store/memory_limiter.h"

#include <algorithm>

#include "proto/base/fault_point.h"

namespace larder {
namespace {

// Each is some tens of microseconds of work.
constexpr std::int64_t kExpiryBudgetPerWrite = 64;
constexpr std::int64_t kExpiryBudgetPerBatch = 2048;
constexpr int kVictimsPerBatch = 256;
constexpr int kResizeStepsPerBatch = 8;
constexpr std::size_t kPinChecksPerLargeWrite = 16;

constexpr std::uint64_t kHeadroomDivisor = 256;
constexpr std::uint64_t kMaxHeadroomBytes = 16 * kMiB;

}  // namespace

void MemoryLimiter::Configure(std::uint64_t maxmemory) {
  maxmemory_ = maxmemory;
  SetHostLimit(host_limit_);
  evictor_.Configure();
  UpdateGhostBudget();
}

void MemoryLimiter::SetHostLimit(std::uint64_t bytes) {
  host_limit_ = bytes;
  limit_ = bytes == 0 ? maxmemory_ : std::min(bytes, maxmemory_);
}

std::uint64_t MemoryLimiter::GetEvictableBytes(Slot excluded_slot) const {
  const Policy& policy = history_.settings().policy;
  const std::uint64_t all =
      policy.SelectEvictable(keys_.entry_bytes(), keys_.entry_bytes_with_ttl());
  if (!excluded_slot || !policy.CanEvict(excluded_slot.has_ttl())) return all;
  return all - ComputeEntryCharge(Entry(keys_.index().segment(), excluded_slot.offset()).header);
}

bool MemoryLimiter::CanEvict(std::uint64_t bytes, Slot excluded_slot) const {
  const std::uint64_t evictable = GetEvictableBytes(excluded_slot);
  if (bytes > evictable) return false;
  if (bytes == 0 || keys_.pinned().linked_bytes() <= evictable - bytes) return true;
  return keys_.pinned().IsPinnedTotalAtMost(
      evictable - bytes, history_.settings().policy.volatile_only,
      excluded_slot ? Entry(keys_.index().segment(), excluded_slot.offset()).header.body.offset
                    : 0);
}

Status MemoryLimiter::GetOutOfMemoryStatus() const {
  const Policy& policy = history_.settings().policy;
  if (limited_by_host()) return Status::kHostMemoryFull;
  if (policy.ranking == Ranking::kNone) return Status::kFullNoEviction;
  return policy.volatile_only ? Status::kFullNoTtlKeys : Status::kFullOfUnevictable;
}

Status MemoryLimiter::ExpireAndEvict(std::uint64_t bytes, Slot excluded_slot,
                                     std::uint64_t max_victims) {
  const std::int64_t now_ms = history_.now_ms();
  const std::uint64_t effective_limit = std::max(limit_, used_bytes());
  const auto get_shortfall = [&] {
    return std::max(used_bytes() + bytes, effective_limit) - effective_limit;
  };

  if (expirer_.IsDue(now_ms)) expirer_.Run(now_ms, kExpiryBudgetPerWrite);
  PinnedBodies& pinned = keys_.pinned();
  if (get_shortfall() > kMaxUnpinnableBytes) pinned.FreeUnpinned(kPinChecksPerLargeWrite);
  const auto get_failure_status = [&] {
    const bool is_due_to_pins =
        get_shortfall() <= GetEvictableBytes(excluded_slot) + pinned.retained_bytes();
    return is_due_to_pins ? Status::kFullOfPins : GetOutOfMemoryStatus();
  };
  // Before rejecting, expire everything that is due: finish this pass, then run another.
  for (int passes = 0; !CanEvict(get_shortfall(), excluded_slot);) {
    if (passes < 2 && expirer_.IsDue(now_ms)) {
      passes += expirer_.Run(now_ms, kExpiryBudgetPerWrite) ? 1 : 0;
    } else if (!pinned.FreeUnpinned(SIZE_MAX)) {
      return get_failure_status();
    }
  }
  for (; get_shortfall() > 0; --max_victims) {
    if (max_victims == 0) return Status::kInProgress;
    has_evicted_ = true;
    const SlotId victim = evictor_.ChooseVictim(excluded_slot);
    // Views have since pinned the entries that CanEvict counted.
    if (victim == kNoSlot) return Status::kFullOfPins;
    Evict(victim);
  }
  return Status::kOk;
}

void MemoryLimiter::Evict(SlotId victim) {
  if (expirer_.ExpireIfDue(victim, history_.now_ms())) return;
  if (evicted_count_ % kEventsPerSample == 0) [[unlikely]] {
    if (const auto idle = history_.GetEntryIdleTime(victim)) victim_idle_times_.Add(idle->count());
  }
  if (AdaptivePolicy* adaptive = evictor_.adaptive()) adaptive->RecordEviction(victim);
  keys_.Erase(victim);
  ++evicted_count_;
  HitFaultPoint("evict.erased");
}

bool MemoryLimiter::EvictOne() {
  const SlotId victim = evictor_.ChooseVictim({});
  if (victim == kNoSlot) return false;
  has_evicted_ = true;
  Evict(victim);
  return true;
}

AccessWord MemoryLimiter::RecordAdaptiveInsert(AccessWord word, std::uint64_t hash,
                                               const Entry& entry) {
  UpdateGhostBudget();
  if (!has_evicted_ && history_.settings().policy.CanEvict(entry.header.deadline != kNoDeadline)) {
    // Proportional to memory use, so that a sweep takes as many inserts as in a full cache.
    constexpr std::uint64_t kVisits = AdaptivePolicy::kVisitsPerVictim;
    evictor_.VisitEntries(static_cast<std::int64_t>(std::min(
        kVisits,
        std::max(kVisits * used_bytes() / limit_, kVisits * keys_.index().size() / max_keys_))));
  }
  return evictor_.adaptive()->RecordInsert(word, hash, ComputeEntryCharge(entry.header));
}

void MemoryLimiter::UpdateGhostBudget() {
  AdaptivePolicy* adaptive = evictor_.adaptive();
  ghost_bytes_ = adaptive != nullptr
                     ? adaptive->UpdateGhostBudget(evictor_.eligible_count(), free_bytes())
                     : 0;
}

Status MemoryLimiter::ReclaimWhileResizing(std::uint64_t bytes) {
  const Index& index = keys_.index();
  PlanIndexResize();
  // Reclaim and reserve the key's own memory first, so that the resize cannot consume it.
  if (const Status status =
          ReclaimMemory(bytes + (index.step_needed() ? index.ComputeStepGrowth() : 0), {});
      status != Status::kOk) {
    return status;
  }
  AddReservation(bytes);
  if (index.step_due() && ReclaimMemory(index.ComputeStepGrowth(), {}) == Status::kOk)
    keys_.StepResize();
  ReleaseReservation(bytes);
  return Status::kOk;
}

std::uint64_t MemoryLimiter::EstimateKeyCapacity() const {
  const double entry_bytes = static_cast<double>(keys_.entry_bytes() + ghost_bytes_) /
                             static_cast<double>(std::max<std::uint64_t>(keys_.index().size(), 1));
  return static_cast<std::uint64_t>(static_cast<double>(limit_) /
                                    (entry_bytes + Index::GetBytesPerKey()));
}

std::uint64_t MemoryLimiter::GetExpectedKeys() const {
  return history_.now_ms() < expected_until_ms_ ? std::min(expected_keys_, EstimateKeyCapacity())
                                                : 0;
}

void MemoryLimiter::PlanIndexResize() {
  if (!keys_.index().resizing())
    keys_.index().PlanResize(EstimateKeyCapacity(), excess_bytes(), GetExpectedKeys());
}

bool MemoryLimiter::Maintain() {
  UpdateGhostBudget();
  const std::int64_t now_ms = history_.now_ms();
  const bool expiring = expirer_.IsDue(now_ms) && !expirer_.Run(now_ms, kExpiryBudgetPerBatch);
  const bool collecting = keys_.pinned().RunMaintenanceBatch(now_ms);
  // These free memory that eviction would otherwise take from live entries.
  const bool resizing = ResizeIndex();
  return resizing || expiring || collecting || EvictInBackground();
}

bool MemoryLimiter::ResizeIndex() {
  const Index& index = keys_.index();
  PlanIndexResize();
  int steps = 0;
  // An index that alone exceeds a lowered limit must grow temporarily in order to shrink. The batch
  // continues until that memory is released.
  const std::uint64_t effective_limit = std::max(limit_, used_bytes());
  const auto is_over_limit = [&] { return index.shrinking() && used_bytes() > effective_limit; };
  for (; (steps < kResizeStepsPerBatch && index.resizing()) || is_over_limit(); ++steps) {
    if (ReclaimMemory(index.ComputeStepGrowth(), {}) != Status::kOk && excess_bytes() == 0 &&
        !index.shrinking())
      break;
    if (!keys_.StepResize()) break;
  }
  return steps > 0;
}

// Evicts down to the limit. If has_evicted_, it also frees headroom so that writes seldom evict.
bool MemoryLimiter::EvictInBackground() {
  const std::uint64_t headroom = std::min(limit_ / kHeadroomDivisor, kMaxHeadroomBytes);
  if (free_bytes() > 4 * headroom) has_evicted_ = false;
  for (int i = 0; i < kVictimsPerBatch; ++i) {
    if (excess_bytes() == 0 && (!has_evicted_ || free_bytes() >= headroom)) return false;
    const SlotId victim = evictor_.ChooseVictim({});
    if (victim == kNoSlot) return false;
    // Do not evict an entry larger than the headroom merely to create headroom.
    if (excess_bytes() == 0 && ComputeEntryCharge(keys_.index().entry(victim).header) > headroom) {
      has_evicted_ = false;
      return false;
    }
    Evict(victim);
  }
  return true;
}

}  // namespace larder
