#include "daemon/store/keyspace.h"

#include "daemon/log/log.h"
#include "proto/base/check.h"
#include "proto/base/fault_point.h"

namespace larder {

Keyspace::Keyspace(const SegmentFile& segment, PageAllocator& pages)
    : heap_(segment, pages), entries_(segment, heap_), index_(segment, pages) {
  index_.Open([this](const Entry& entry) {
    heap_.Inherit(entry.range());
    if (entry.header.body.size != 0) heap_.Inherit(entry.body_range());
    AccountEntry(entry, +1);
  });
  pinned().Inherit();
  HitFaultPoint("recover.indexed");
  heap_.StartArena();
}

// Called for every change to a key, but not for relocation.
void Keyspace::AccountEntry(const Entry& entry, int change) {
  watches_.RecordChange(entry.key());
  const std::uint64_t bytes = ComputeEntryCharge(entry.header) * change;
  entry_bytes_ += bytes;
  if (entry.header.deadline != kNoDeadline) entry_bytes_with_ttl_ += bytes;
  LARDER_DCHECK(entry_bytes_with_ttl_ <= entry_bytes_ && entry_bytes_ <= heap_.bytes());
  pinned().UpdateCounts(entry.header, change);
}

SlotId Keyspace::Insert(std::uint64_t hash, const Entry& entry, AccessWord word) {
  const SlotId id = index_.Insert(hash, entry, word);
  if (id != kNoSlot) AccountEntry(entry, +1);
  return id;
}

void Keyspace::Replace(SlotId id, const Entry& entry) {
  const Entry old = index_.entry(id);
  index_.Replace(id, entry);
  AccountEntry(old, -1);
  AccountEntry(entry, +1);
  entries_.Free(old);
}

void Keyspace::Erase(SlotId id) {
  const Entry old = index_.entry(id);
  index_.Erase(id);
  AccountEntry(old, -1);
  entries_.Free(old);
}

void Keyspace::SetDeadline(SlotId id, Deadline deadline) {
  Entry entry = index_.entry(id);
  AccountEntry(entry, -1);
  entry.header.deadline = deadline;
  entry.header.StoreDeadline(index_.segment().base + entry.offset);
  HitFaultPoint("deadline.stored");
  index_.Replace(id, entry);
  AccountEntry(entry, +1);
}

bool Keyspace::Relocate(SlotId id, bool with_body) {
  const Entry old = index_.entry(id);
  const std::uint64_t offset = entries_.Copy(old, with_body);
  if (offset == 0) return false;
  HitFaultPoint("relocate.copied");
  const Entry copy(index_.segment(), offset);
  index_.Replace(id, copy);
  pinned().UpdateCounts(old.header, -1);
  pinned().UpdateCounts(copy.header, +1);
  entries_.FreeCopied(old, with_body);
  HitFaultPoint("relocate.freed");
  return true;
}

bool Keyspace::StepResize() {
  return index_.RunResizeStep([this](const Entry& dropped) {
    LogWarning("dropped an entry because too many keys collide with it in the index");
    AccountEntry(dropped, -1);
    entries_.Free(dropped);
  });
}

}  // namespace larder
