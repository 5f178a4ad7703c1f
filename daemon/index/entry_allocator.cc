#include "daemon/index/entry_allocator.h"

#include <bit>

#include "proto/base/check.h"

namespace larder {
namespace {

// A body must save this fraction of the charge to justify the extra cache miss.
constexpr std::uint64_t kMinSavingDivisor = 12;

EntryHeader MakeHeaderWithBody(std::size_t key_size, std::size_t value_size,
                               std::size_t body_size) {
  return {.key_size = static_cast<std::uint32_t>(key_size),
          .tail_size = static_cast<std::uint32_t>(value_size - body_size),
          .body = {.size = static_cast<std::uint32_t>(body_size)}};
}

}  // namespace

EntryHeader EntryAllocator::PlanLongValueHeader(std::size_t key_size, std::size_t value_size) {
  const EntryHeader no_body = MakeHeaderWithBody(key_size, value_size, 0);
  const EntryHeader all_body = MakeHeaderWithBody(key_size, value_size, value_size);
  if (value_size > kMaxSplitValueBytes) return all_body;

  // There are four size classes per power of two.
  const std::size_t class_step = std::bit_floor(value_size) / 4;
  static_assert(kMaxSplitValueBytes / 8 - 1 <= EntryHeader::kMaxTailBytes);
  const EntryHeader split =
      MakeHeaderWithBody(key_size, value_size, value_size / class_step * class_step);
  const EntryHeader& best =
      ComputeEntryCharge(split) < ComputeEntryCharge(all_body) ? split : all_body;
  if (value_size > EntryHeader::kMaxTailBytes) return best;
  const std::uint64_t plain_charge = ComputeEntryCharge(no_body);
  return ComputeEntryCharge(best) < plain_charge - plain_charge / kMinSavingDivisor ? best
                                                                                    : no_body;
}

inline std::uint64_t EntryAllocator::Allocate(EntryHeader& header, bool with_body,
                                              Arena::Cache cache) {
  const std::uint64_t offset = heap_.Allocate(header.entry_size(), cache);
  if (offset == 0 || !with_body) return offset;
  header.body.offset = heap_.Allocate(header.body.size, cache);
  if (header.body.offset == 0) {
    heap_.Free({offset, header.entry_size()}, cache);
    return 0;
  }
  header.body.serial = segment_.AllocateSerial();
  return offset;
}

inline void EntryAllocator::Write(std::uint64_t offset, const EntryHeader& header,
                                  std::string_view key, std::string_view body,
                                  std::string_view tail) const {
  char* const base = segment_.view().base;
  body.copy(base + header.body.offset, body.size());
  header.Store(base + offset);
  key.copy(base + offset + header.key_offset(), key.size());
  tail.copy(base + offset + header.key_offset() + key.size(), tail.size());
}

std::uint64_t EntryAllocator::Create(EntryHeader& header, std::string_view key,
                                     std::string_view value) {
  const std::size_t body_size = value.size() - header.tail_size;
  std::uint64_t offset = 0;
  if (preallocated_bytes_ == 0) [[likely]] {
    offset = Allocate(header, body_size != 0, Arena::Cache::kUse);
    if (offset == 0) return 0;
  } else {
    offset = preallocations_.front().offset;
    header.body = preallocations_.front().header.body;
    preallocations_.pop_front();
    preallocated_bytes_ -= ComputeEntryCharge(header);
  }
  Write(offset, header, key, value.substr(0, body_size), value.substr(body_size));
  return offset;
}

bool EntryAllocator::Preallocate(EntryHeader header) {
  const std::uint64_t offset = Allocate(header, header.body.size != 0, Arena::Cache::kUse);
  if (offset == 0) return false;
  preallocations_.push_back({offset, header});
  preallocated_bytes_ += ComputeEntryCharge(header);
  return true;
}

void EntryAllocator::FreePreallocated() {
  for (const auto& [offset, header] : preallocations_) {
    heap_.Free({offset, header.entry_size()});
    if (header.body.size != 0) heap_.Free({header.body.offset, header.body.size});
  }
  preallocations_.clear();
  preallocated_bytes_ = 0;
}

std::uint64_t EntryAllocator::Copy(const Entry& entry, bool with_body) {
  const std::string_view body = with_body ? entry.body() : "";
  const std::string_view tail_and_grace(entry.tail().data(),
                                        entry.tail().size() + entry.header.grace_size);
  EntryHeader header = entry.header;
  const std::uint64_t offset = Allocate(header, !body.empty(), Arena::Cache::kBypass);
  if (offset != 0) Write(offset, header, entry.key(), body, tail_and_grace);
  return offset;
}

void EntryAllocator::Free(const Entry& entry) {
  // Makes a use after free visible, which sanitizers cannot do in the segment.
  if (kDebugChecks) std::memset(segment_.view().base + entry.offset, 0xDD, entry.range().size);
  heap_.Free(entry.range());
  if (entry.header.body.size != 0) pinned_.Free(entry.body_range(), Arena::Cache::kUse);
}

void EntryAllocator::FreeCopied(const Entry& original, bool with_body) {
  heap_.Free(original.range(), Arena::Cache::kBypass);
  if (with_body) pinned_.Free(original.body_range(), Arena::Cache::kBypass);
}

}  // namespace larder
