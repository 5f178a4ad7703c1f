#pragma once

#include <cstdint>

#include "daemon/index/entry_allocator.h"
#include "daemon/index/index.h"
#include "daemon/memory/heap.h"
#include "daemon/store/watch_registry.h"

namespace larder {

// Keeps the index and its entries consistent: an entry is freed only after its slot is erased. It
// enforces no limit.
class Keyspace {
 public:
  // Takes over whatever the segment holds. Throws CorruptSegmentError.
  Keyspace(const SegmentFile& segment, PageAllocator& pages);

  Index& index() { return index_; }
  const Index& index() const { return index_; }
  Heap& heap() { return heap_; }
  EntryAllocator& entries() { return entries_; }
  PinnedBodies& pinned() { return entries_.pinned(); }
  WatchRegistry& watches() { return watches_; }

  // A preallocated entry counts from when it is created.
  std::uint64_t used_bytes() const {
    return heap_.bytes() - entries_.preallocated_bytes() + index_.bytes();
  }
  // The charges of the entries in the index, and of those among them with a TTL.
  std::uint64_t entry_bytes() const { return entry_bytes_; }
  std::uint64_t entry_bytes_with_ttl() const { return entry_bytes_with_ttl_; }

  // These two take ownership of `entry`, unless Insert returns kNoSlot.
  SlotId Insert(std::uint64_t hash, const Entry& entry, AccessWord word);
  void Replace(SlotId id, const Entry& entry);
  void Erase(SlotId id);
  void SetDeadline(SlotId id, Deadline deadline);

  // Moves the entry, and its body if `with_body`, to new memory. False if the allocation fails.
  bool Relocate(SlotId id, bool with_body);

  // One step of the index's resize. False if the host has no memory.
  bool StepResize();

 private:
  void AccountEntry(const Entry& entry, int change);

  Heap heap_;
  EntryAllocator entries_;
  Index index_;
  WatchRegistry watches_;
  std::uint64_t entry_bytes_ = 0;
  std::uint64_t entry_bytes_with_ttl_ = 0;
};

}  // namespace larder
