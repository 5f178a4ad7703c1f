// Store's operations on more than one key.
#include <sys/statvfs.h>

#include <forward_list>

#include "daemon/store/store.h"

namespace larder {
namespace {

constexpr std::size_t kEmptyHomesPerScan = 1024;

}  // namespace

void Store::AddToWatch(Watch& watch, const Key& key) {
  const std::optional<Entry> entry = Peek(key);
  keys_.watches().Add(watch, key.bytes, entry ? entry->header.deadline : kNoDeadline);
}

Status Store::CheckCapacity(std::span<const PlannedWrite> writes) {
  const Policy& policy = history_.settings().policy;
  std::uint64_t bytes = 0;
  std::uint64_t inserts = 0;
  for (const auto& [key, value_size] : writes) {
    const std::uint64_t charge =
        ComputeEntryCharge(EntryAllocator::PlanHeader(key.bytes.size(), value_size));
    const std::optional<Entry> old = Peek(key);
    // MemoryLimiter already counts an evictable old entry as reclaimable.
    const bool credited = old && !policy.CanEvict(old->header.deadline != kNoDeadline) &&
                          !keys_.pinned().IsPinned(old->body_range());
    bytes += credited ? ComputeNetCharge(charge, old->header) : charge;
    inserts += old ? 0 : 1;
  }
  const Status status = limiter_.CheckCapacity(bytes, inserts);
  return status == Status::kOk ? status : RejectWrite(status);
}

bool Store::Preallocate(std::span<const PlannedWrite> writes) {
  // An index that cannot grow would run out of slots.
  const Index& index = keys_.index();
  struct statvfs filesystem{};
  if (index.size() + writes.size() > index.live_bucket_count() * (kSlotsPerBucket - 1) &&
      ::fstatvfs(segment_.fd(), &filesystem) == 0 && filesystem.f_blocks != 0 &&
      filesystem.f_bavail * filesystem.f_frsize < index.ComputeMaxGrowth(writes.size(), 0)) {
    return false;
  }
  std::uint64_t total_charge = 0;
  for (const auto& [key, value_size] : writes) {
    const EntryHeader header = EntryAllocator::PlanHeader(key.bytes.size(), value_size);
    const std::uint64_t charge = ComputeEntryCharge(header);
    total_charge += charge;
    // Without free or evictable memory, the remaining writes reuse what they overwrite.
    if (total_charge > kMaxNetChargeBytes &&
        limiter_.ReclaimMemory(total_charge - kMaxNetChargeBytes, {}) != Status::kOk) {
      break;
    }
    resident_limiter_.PrepareAllocation(charge);
    if (!keys_.entries().Preallocate(header)) return false;
  }
  return true;
}

Status Store::SetMany(std::span<const PlannedWrite> writes,
                      std::span<const std::string_view> values, WriteOptions options) {
  // CheckCapacity counts on freeing the old bodies, so no view may pin one meanwhile.
  std::forward_list<PinnedBodies::PinBlocker> pin_blockers;
  for (const PlannedWrite& write : writes) {
    if (keys_.pinned().linked_bytes() == 0) break;
    if (const std::optional<Entry> old = Peek(write.key);
        old && old->header.body.size > kMaxUnpinnableBytes) {
      pin_blockers.emplace_front(keys_.pinned()).BlockPins(old->body_range());
    }
  }
  Status status = CheckCapacity(writes);
  if (status == Status::kOk && !Preallocate(writes)) status = RejectForHostMemory();
  const bool requires_keys = std::exchange(options.only_if_present, false);
  for (std::size_t i = 0; i < writes.size() && status == Status::kOk && requires_keys; ++i) {
    const SlotId id = FindLive(writes[i].key);
    if (id != kNoSlot && ExpireIfOverdue(id)) status = Status::kNotFound;
  }
  for (std::size_t i = 0; i < writes.size() && status == Status::kOk; ++i) {
    status = Set(writes[i].key, values[i], options);
  }
  keys_.entries().FreePreallocated();
  return status;
}

void Store::Scan(ScanCursor& cursor, std::size_t count, std::vector<std::string>& keys) const {
  const Index& index = keys_.index();
  std::vector<SlotId> ids;
  for (std::size_t homes = count + kEmptyHomesPerScan; homes > 0; --homes) {
    if (cursor.done() || ids.size() >= count) break;
    index.CollectSlots(cursor, ids);
  }
  for (const SlotId id : ids) segment_.view().PrefetchEntry(index.slot(id));
  for (const SlotId id : ids) {
    const Entry entry = index.entry(id);
    if (entry.header.mirrored || HasPassed(entry.header.deadline, now_ms())) continue;
    keys.emplace_back(entry.key());
  }
}

}  // namespace larder
