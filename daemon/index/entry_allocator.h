#pragma once

#include <cstdint>
#include <deque>
#include <string_view>

#include "daemon/index/pinned_bodies.h"
#include "daemon/memory/heap.h"
#include "proto/segment/entry.h"

namespace larder {

// The daemon's view of an entry. Its string views are valid until the store next changes.
struct Entry {
  Entry(const SegmentView& segment, std::uint64_t entry_offset)
      : base(segment.base), offset(entry_offset), header(EntryHeader::Load(base + entry_offset)) {}

  std::string_view key() const { return {base + offset + header.key_offset(), header.key_size}; }
  // The value is the body followed by the tail.
  std::string_view body() const { return {base + header.body.offset, header.body.size}; }
  std::string_view tail() const { return {key().end(), header.tail_size}; }

  // When the entry may be reclaimed. From its deadline until then it is stale, and visible only to
  // clients that wait for a lease.
  Deadline grace_deadline() const {
    return header.deadline == kNoDeadline ? kNoDeadline
                                          : header.deadline + header.LoadGraceMs(base + offset);
  }

  ByteRange range() const { return {offset, header.entry_size()}; }
  ByteRange body_range() const { return {header.body.offset, header.body.size}; }
  Slot slot() const {
    return Slot::FromOffset(offset, header.deadline != kNoDeadline, header.body.size != 0);
  }

  const char* base;
  std::uint64_t offset;
  EntryHeader header;
};

// The bytes that an entry with `header` counts against maxmemory.
inline std::uint64_t ComputeEntryCharge(const EntryHeader& header) {
  return Heap::ComputeCharge(header.entry_size()) +
         (header.body.size != 0 ? Heap::ComputeCharge(header.body.size) : 0);
}

// Allocates, writes and frees entries in the heap, independently of the index.
class EntryAllocator {
 public:
  // A longer value is all body, contiguous and on pages of its own.
  static constexpr std::uint64_t kMaxSplitValueBytes = kMaxUnpinnableBytes;

  EntryAllocator(const SegmentFile& segment, Heap& heap)
      : segment_(segment), heap_(heap), pinned_(segment, heap) {}

  PinnedBodies& pinned() { return pinned_; }

  // A header with the sizes that waste the least memory.
  static EntryHeader PlanHeader(std::size_t key_size, std::size_t value_size) {
    if (value_size >= kMinValueBytesWithBody) return PlanLongValueHeader(key_size, value_size);
    return {.key_size = static_cast<std::uint32_t>(key_size),
            .tail_size = static_cast<std::uint32_t>(value_size)};
  }

  // Returns the new entry's offset, or zero if the host is out of memory. If `header` already
  // refers to a filled body, `value` is only the tail. Otherwise `header` receives the new body.
  std::uint64_t Create(EntryHeader& header, std::string_view key, std::string_view value);
  void Free(const Entry& entry);

  // Allocates for a later Create, which then cannot fail. Creates must follow in the same order.
  // False if the host is out of memory.
  bool Preallocate(EntryHeader header);
  void FreePreallocated();
  std::uint64_t preallocated_bytes() const { return preallocated_bytes_; }

  // Copies `entry`, and its body if `with_body`. Returns the new offset, or zero if out of memory.
  std::uint64_t Copy(const Entry& entry, bool with_body);
  void FreeCopied(const Entry& original, bool with_body);

 private:
  // For a shorter value, the saving does not justify the reader's extra cache miss.
  static constexpr std::uint64_t kMinValueBytesWithBody = 256;

  static EntryHeader PlanLongValueHeader(std::size_t key_size, std::size_t value_size);
  // Returns the entry's offset, or zero. With `with_body`, the header gets a new body.
  std::uint64_t Allocate(EntryHeader& header, bool with_body, Arena::Cache cache);
  void Write(std::uint64_t offset, const EntryHeader& header, std::string_view key,
             std::string_view body, std::string_view tail) const;

  struct Preallocation {
    std::uint64_t offset;
    EntryHeader header;
  };

  const SegmentFile& segment_;
  Heap& heap_;
  PinnedBodies pinned_;
  std::deque<Preallocation> preallocations_;
  std::uint64_t preallocated_bytes_ = 0;
};

}  // namespace larder
