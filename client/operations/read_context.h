#pragma once

#include <string_view>

#include "client/connection/connection.h"
#include "client/connection/reader_thread_state.h"
#include "proto/segment/lookup.h"

namespace larder {

// The read context of one call on one thread.
class ReadContext {
 public:
  [[gnu::always_inline]] explicit ReadContext(Connection& connection)
      : connection_(connection),
        mapping_(connection.GetReadableMapping()),
        thread_(ReaderThreadState::GetCurrent()),
        slot_(connection.GetReaderSlot(thread_.slot())) {}

  // Null if there is no segment to read, and then every lookup misses.
  const SegmentMapping* mapping() const { return mapping_; }
  ReaderSlot& slot() const { return slot_; }

  // A lookup that counts as an access. `get_buffer(size)` returns the destination, or null.
  template <typename GetBuffer>
  [[gnu::always_inline]] bool Fetch(std::string_view key, EntryHeader& header,
                                    GetBuffer&& get_buffer) const {
    if (mapping_ == nullptr) return RecordLookup(false);
    const std::uint64_t hash = mapping_->segment().HashKey(key);
    SlotId id = kNoSlot;
    do {
      id = LookUpAndTouch<LookupMode::kFull>(
          mapping_->segment(), key, hash, header, [this] { return mapping_->GetTimeUpperBound(); },
          get_buffer);
    } while (id == kInconclusive && mapping_->RefreshLayout());
    return id == kInconclusive ? RecordLookup(false) : id != kNoSlot;
  }

  // A faster Fetch that returns only the value's size, or kMiss. GCC would pass a std::optional
  // through memory, which costs a third of the read's time.
  static constexpr std::size_t kMiss = SIZE_MAX;
  template <typename GetBuffer>
  [[gnu::always_inline]] std::size_t FetchValue(std::string_view key, GetBuffer get_buffer) const {
    if (mapping_ == nullptr) [[unlikely]] {
      RecordLookup(false);
      return kMiss;
    }
    const SegmentView& segment = mapping_->segment();
    return FetchValue(
        segment, key, segment.HashKey(key), [this] { return mapping_->GetTimeUpperBound(); },
        get_buffer);
  }
  // For batches. `get_time_bound()` returns a recent SegmentMapping::GetTimeUpperBound.
  template <typename GetTimeBound, typename GetBuffer>
  [[gnu::always_inline]] std::size_t FetchValue(const SegmentView& segment, std::string_view key,
                                                std::uint64_t hash, GetTimeBound&& get_time_bound,
                                                GetBuffer get_buffer) const {
    EntryHeader header;
    const SlotId id = LookUpAndTouch<LookupMode::kFastPath>(segment, key, hash, header,
                                                            get_time_bound, get_buffer);
    if (id == kInconclusive) [[unlikely]] {
      return FetchValueSlowPath(connection_, key, get_buffer);
    }
    return id != kNoSlot ? header.value_size() : kMiss;
  }

  // Reads only the header, and does not update the access word.
  bool Peek(std::string_view key, EntryHeader& header) const {
    return RecordLookup(Find(key, header));
  }
  // Peek, without counting a hit or miss.
  bool Find(std::string_view key, EntryHeader& header) const {
    return FindUnless(key, header, [&](Deadline deadline) {
      return deadline != kNoDeadline &&
             mapping_->IsLogicallyAbsent(header, mapping_->GetTimeUpperBound());
    });
  }
  // Whether a valid negative entry records that `key` is absent upstream.
  bool IsKnownAbsent(std::string_view key) const {
    EntryHeader header;
    return FindUnless(key, header, [&](Deadline deadline) {
      return !header.mirrored || (header.stamp & kAbsentStamp) == 0 ||
             mapping_->IsExpired(deadline) ||
             mapping_->IsStale(header, mapping_->GetTimeUpperBound());
    });
  }

  bool RecordLookup(bool hit) const {
    std::atomic<std::uint64_t>& counter = hit ? slot_.hits : slot_.misses;
    counter.store(counter.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    return hit;
  }

 private:
  template <LookupMode kMode, typename GetTimeBound, typename GetBuffer>
  [[gnu::always_inline]] SlotId LookUpAndTouch(const SegmentView& segment, std::string_view key,
                                               std::uint64_t hash, EntryHeader& header,
                                               GetTimeBound&& get_time_bound,
                                               GetBuffer&& get_buffer) const {
    // A slot's TTL flag can lag behind a new deadline. kMaxDeadline forces a precise clock read.
    Deadline time_upper_bound = kMaxDeadline;
    const auto is_expired = [&](Deadline /*deadline*/) {
      return mapping_->IsLogicallyAbsent(header, time_upper_bound);
    };
    // One lookup in thousands touches another key with the same tag, which is harmless.
    const auto on_candidate = [&](SlotId id, Slot slot) {
      segment.header().access_tracker.RecordAccess(segment.words[id], thread_.random());
      if (slot.has_ttl()) time_upper_bound = get_time_bound();
    };
    const SlotId id =
        LookUpKey<kMode>(segment, slot_, key, hash, header, is_expired, get_buffer, on_candidate);
    if (id == kInconclusive) return id;
    if (IsSampled(hash, segment.header().sample_threshold.load(std::memory_order_relaxed)))
        [[unlikely]] {
      connection_.ReportRead(segment.header(), hash, id != kNoSlot);
    }
    RecordLookup(id != kNoSlot);
    return id;
  }

  // Static, because passing a pointer to the caller's state would spill it out of registers.
  template <typename GetBuffer>
  [[gnu::noinline, gnu::flatten]] static std::size_t FetchValueSlowPath(Connection& connection,
                                                                        std::string_view key,
                                                                        GetBuffer get_buffer) {
    EntryHeader header;
    if (!ReadContext(connection).Fetch(key, header, get_buffer)) return kMiss;
    return header.value_size();
  }

  template <typename Predicate>
  bool FindUnless(std::string_view key, EntryHeader& header, const Predicate& should_reject) const {
    if (mapping_ == nullptr) return false;
    return mapping_->RunLookup([&](const SegmentView& segment) {
      return LookUpKey(segment, slot_, key, segment.HashKey(key), header, should_reject,
                       [](std::size_t) -> char* { return nullptr; });
    }) != kNoSlot;
  }

  Connection& connection_;
  const SegmentMapping* mapping_;
  ReaderThreadState& thread_;
  ReaderSlot& slot_;
};

}  // namespace larder
