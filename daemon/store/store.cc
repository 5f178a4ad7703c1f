#include "daemon/store/store.h"

#include <array>
#include <charconv>
#include <string>
#include <vector>

#include "daemon/eviction/saved_history.h"
#include "daemon/store/integer.h"
#include "proto/base/fault_point.h"

namespace larder {
namespace {

constexpr int kHomesPerDeleteBatch = 64;

}  // namespace

Store::Store(SegmentFile segment, std::int64_t now_ms, std::uint64_t seed)
    : segment_(std::move(segment)),
      pages_(segment_),
      keys_(segment_, pages_),
      history_(keys_.index(), now_ms, seed),
      limiter_(keys_, history_, seed + 1),
      resident_limiter_(segment_, pages_, keys_, limiter_) {
  RestoreHistory(segment_, keys_.index(), history_);
  // Afterwards, PageAllocator tracks every resident page.
  while (pages_.FreeUntrackedPages()) {
  }
}

void Store::Configure(std::uint64_t maxmemory, const EvictionSettings& eviction) {
  history_.Configure(eviction);
  limiter_.Configure(maxmemory);
  resident_limiter_.Configure();
}

std::optional<double> Store::GetMeanEntryBytes() const {
  if (keys_.index().size() == 0) return std::nullopt;
  return static_cast<double>(keys_.entry_bytes()) / static_cast<double>(keys_.index().size()) +
         Index::GetBytesPerKey();
}

SlotId Store::FindLive(const Key& key) {
  const SlotId id = keys_.index().Find(key);
  if (id == kNoSlot || !HasPassed(keys_.index().entry(id).header.deadline, now_ms())) return id;
  limiter_.expirer().ExpireIfDue(id, now_ms());
  return kNoSlot;
}

SlotId Store::FindForWrite(const Key& key) {
  const SlotId id = keys_.index().Find(key);
  if (id != kNoSlot) {
    // A live key has no lease.
    if (!HasPassed(keys_.index().entry(id).header.deadline, now_ms())) return id;
    limiter_.expirer().Expire(id);
  }
  leases_.EndByKey(key.bytes);
  return kNoSlot;
}

bool Store::ExpireIfOverdue(SlotId id) {
  const Deadline deadline = keys_.index().entry(id).header.deadline;
  if (deadline == kNoDeadline || !clock_ || !HasPassed(deadline, clock_())) return false;
  limiter_.expirer().Expire(id);
  return true;
}

Reply Store::AcquireLease(const Key& key, const LeaseTable::Lease& requested) {
  return FindLive(key) != kNoSlot ? Reply{kKeyIsLive} : leases_.Acquire(key.bytes, requested);
}

std::optional<Entry> Store::Get(const Key& key) {
  const SlotId id = FindLive(key);
  samples_.RecordAccess(key.hash, id == kNoSlot ? AccessKind::kMiss : AccessKind::kHit);
  if (id == kNoSlot) return std::nullopt;
  history_.RecordAccess(id);
  return keys_.index().entry(id);
}

std::optional<Entry> Store::Peek(const Key& key) {
  const SlotId id = FindLive(key);
  return id == kNoSlot ? std::nullopt : std::optional(keys_.index().entry(id));
}

std::optional<KeyInfo> Store::Inspect(const Key& key) {
  const SlotId id = FindLive(key);
  if (id == kNoSlot) return std::nullopt;
  return GetKeyInfo(id);
}

KeyInfo Store::GetKeyInfo(SlotId id) const {
  const EntryHeader header = keys_.index().entry(id).header;
  KeyInfo info{.value_bytes = header.value_size(),
               .memory_bytes = ComputeEntryCharge(header),
               .idle = history_.GetEntryIdleTime(id),
               .frequency = history_.GetEntryFrequency(id)};
  if (header.deadline != kNoDeadline) {
    info.ttl = std::chrono::milliseconds(header.deadline - now_ms());
  }
  return info;
}

Status Store::CheckConditions(const WriteOptions& options, SlotId id) {
  if (id == kNoSlot)
    return options.only_if_present || options.token ? Status::kNotFound : Status::kOk;
  if (!options.only_if_absent && !options.token) [[likely]] {
    return Status::kOk;
  }
  const Entry entry = keys_.index().entry(id);
  if (!options.only_if_absent &&
      *options.token == ComputeCasToken(entry.body(), entry.tail(), entry.header.stamp)) {
    return Status::kOk;
  }
  history_.RecordAccess(id);
  return options.only_if_absent ? Status::kExists : Status::kConflict;
}

std::uint64_t Store::ComputeNetCharge(std::uint64_t charge, const EntryHeader& old) {
  return charge > kMaxNetChargeBytes ? charge : charge - std::min(charge, ComputeEntryCharge(old));
}

inline std::uint64_t Store::ComputeReplacementBytes(std::uint64_t charge, const EntryHeader& old,
                                                    PinnedBodies::PinBlocker& pin_blocker) const {
  if (charge <= limiter_.free_bytes()) return charge;
  const std::uint64_t net = ComputeNetCharge(charge, old);
  return net < charge && pin_blocker.BlockPins({old.body.offset, old.body.size}) ? net : charge;
}

bool Store::ExceedsMaxmemory(const EntryHeader& header) const {
  return ComputeEntryCharge(header) + Index::kMinIndexBytes > maxmemory();
}

Status Store::RejectWrite(Status status) {
  ++rejected_write_count_;
  return status;
}

Status Store::RejectForHostMemory() {
  resident_limiter_.HandleHostMemoryFull();
  return RejectWrite(Status::kHostMemoryFull);
}

Status Store::Set(const Key& key, std::string_view value, const WriteOptions& options) {
  SlotId id = FindForWrite(key);
  EntryHeader header = EntryAllocator::PlanHeader(key.bytes.size(), value.size());
  return Put(key, id, header, value, options);
}

Status Store::Restore(const Key& key, std::string_view value, const WriteOptions& options,
                      const AccessHistory& access_history) {
  SlotId id = FindForWrite(key);
  EntryHeader header = EntryAllocator::PlanHeader(key.bytes.size(), value.size());
  if (const Status status = Put(key, id, header, value, options); status != Status::kOk)
    return status;
  if (access_history.idle) history_.SetIdleTime(id, *access_history.idle);
  if (access_history.frequency) history_.SetFrequency(id, *access_history.frequency);
  return Status::kOk;
}

Status Store::Put(const Key& key, SlotId& id, EntryHeader& header, std::string_view value,
                  const WriteOptions& options) {
  if (const Status status = CheckConditions(options, id); status != Status::kOk) return status;
  if (ExceedsMaxmemory(header)) return RejectWrite(Status::kExceedsMaxMemory);
  Index& index = keys_.index();
  const std::uint64_t slot_generation = index.slot_generation();
  const bool is_chunked = header.body.offset != 0;
  header.grace_size = options.grace_ms != 0 ? EntryHeader::kGraceBytes : 0;
  const std::uint64_t charge =
      is_chunked ? Heap::ComputeCharge(header.entry_size()) : ComputeEntryCharge(header);
  header.deadline = options.deadline;
  header.stamp = segment_.AllocateSerial() & EntryHeader::kStampMask;

  samples_.RecordAccess(key.hash, options.keep_ttl ? AccessKind::kSetKeepingTtl : AccessKind::kSet,
                        options.deadline, charge + (is_chunked ? header.body.size : 0));

  Status status = Status::kOk;
  PinnedBodies::PinBlocker pin_blocker(keys_.pinned());
  if (id == kNoSlot) {
    status = limiter_.ReclaimForInsert(charge);
  } else {
    const EntryHeader old = index.entry(id).header;
    if (options.keep_ttl) header.deadline = old.deadline;
    if (header.stamp == old.stamp) header.stamp ^= 1;
    status =
        limiter_.ReclaimMemory(ComputeReplacementBytes(charge, old, pin_blocker), index.slot(id));
    if (index.slot_generation() != slot_generation) id = index.Find(key);
  }
  if (status != Status::kOk) return RejectWrite(status);
  header.mirrored = options.mirror_stamp.has_value();
  header.stamp = options.mirror_stamp.value_or(header.stamp);

  resident_limiter_.PrepareAllocation(charge);
  const std::uint64_t offset = keys_.entries().Create(header, key.bytes, value);
  if (offset == 0) return RejectForHostMemory();
  if (options.grace_ms != 0) [[unlikely]] {
    std::memcpy(segment_.view().base + offset + header.grace_offset(), &options.grace_ms,
                sizeof options.grace_ms);
  }
  HitFaultPoint("set.written");

  const Entry entry(segment_.view(), offset);
  const bool overdue = (options.only_if_present || options.token) && ExpireIfOverdue(id);
  if (id == kNoSlot) {
    id = keys_.Insert(key.hash, entry, limiter_.MakeInitialWord(key.hash, entry));
    if (id != kNoSlot) return Status::kOk;
  } else if (!overdue) {
    keys_.Replace(id, entry);
    history_.RecordModification(id);
    return Status::kOk;
  }
  // A chunked write still owns its body.
  is_chunked ? keys_.heap().Free(entry.range()) : keys_.entries().Free(entry);
  return overdue ? Status::kNotFound : RejectWrite(Status::kTooManyCollisions);
}

Reply Store::Increment(const Key& key, std::int64_t delta, std::int64_t initial,
                       const WriteOptions& options) {
  SlotId id = FindForWrite(key);
  if (const Status status = CheckConditions(options, id); status != Status::kOk)
    return {.status = status};
  std::optional<std::int64_t> number = initial;
  if (id != kNoSlot) {
    const Entry entry = keys_.index().entry(id);
    number = entry.body().empty() ? ParseInteger(entry.tail()) : std::nullopt;
  }
  std::int64_t sum = 0;
  if (!number || __builtin_add_overflow(*number, delta, &sum)) {
    if (id != kNoSlot) history_.RecordAccess(id);
    return {.status = number ? Status::kOverflow : Status::kNotAnInteger};
  }
  std::array<char, 20> digits;
  const std::string_view text(digits.begin(), std::to_chars(digits.begin(), digits.end(), sum).ptr);
  EntryHeader header = EntryAllocator::PlanHeader(key.bytes.size(), text.size());
  return {sum, Put(key, id, header, text, options)};
}

bool Store::Delete(const Key& key) {
  samples_.RecordAccess(key.hash, AccessKind::kDelete);
  const SlotId id = FindForWrite(key);
  if (id == kNoSlot) return false;
  limiter_.RecordDeletion(id);
  keys_.Erase(id);
  return true;
}

Status Store::SetDeadline(const Key& key, Deadline deadline) {
  samples_.RecordAccess(key.hash, AccessKind::kSetDeadline, deadline);
  const SlotId id = FindForWrite(key);
  if (id == kNoSlot || ExpireIfOverdue(id)) return Status::kNotFound;
  // As in Redis, setting the same deadline is a modification, and removing an absent one is not.
  if (deadline == kNoDeadline && keys_.index().entry(id).header.deadline == kNoDeadline) {
    history_.RecordAccess(id);
  } else {
    keys_.SetDeadline(id, deadline);
    history_.RecordModification(id);
  }
  return Status::kOk;
}

Status Store::SetIdleTime(const Key& key, std::chrono::milliseconds idle) {
  const SlotId id = FindLive(key);
  if (id == kNoSlot) return Status::kNotFound;
  history_.SetIdleTime(id, idle);
  return Status::kOk;
}

Status Store::SetFrequency(const Key& key, std::uint8_t frequency) {
  const SlotId id = FindLive(key);
  if (id == kNoSlot) return Status::kNotFound;
  history_.SetFrequency(id, frequency);
  return Status::kOk;
}

std::uint64_t Store::DeleteBatch(const KeyFilter& filter, ScanCursor& cursor) {
  if (!cursor.started() && !filter.should_delete) {
    if (filter.prefix.empty()) samples_.RecordAccess(0, AccessKind::kDeleteAll);
    leases_.EndByPrefix(filter.prefix);
  }
  const Index& index = keys_.index();
  std::vector<SlotId> ids;
  for (int i = 0; i < kHomesPerDeleteBatch && !cursor.done(); ++i) index.CollectSlots(cursor, ids);
  // Each deletion rearranges slots, but entries stay where they are.
  std::vector<Slot> slots;
  for (const SlotId id : ids) segment_.view().PrefetchEntry(slots.emplace_back(index.slot(id)));

  std::uint64_t deleted = 0;
  std::string key;  // A copy, because Delete still needs it after it frees an expired entry.
  for (const Slot slot : slots) {
    const Entry entry(segment_.view(), slot.offset());
    const bool matches = entry.key().starts_with(filter.prefix) &&
                         (!filter.should_delete || filter.should_delete(entry));
    if (matches && Delete(MakeKey(key.assign(entry.key())))) ++deleted;
  }
  return deleted;
}

bool Store::Maintain() {
  const bool is_reclaiming = limiter_.Maintain();
  return resident_limiter_.Maintain() || is_reclaiming;
}

void Store::ReconcileMemory() {
  keys_.heap().Reconcile();
  resident_limiter_.CheckHostMemory();
}

void Store::SaveHistory() { larder::SaveHistory(segment_, keys_.index(), history_); }

}  // namespace larder
