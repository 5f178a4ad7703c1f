// The lock-free read.
//
// The daemon changes a slot with one store, advances the version of the slot's home bucket, and
// only then reuses the old entry's memory. A reader loads the version, copies, and reloads it: if
// it is unchanged, nothing it read was reused. There is no locked state, so a dead or suspended
// daemon blocks no reader, and a reader retries only after a write.
#pragma once

#include <atomic>
#include <string_view>

#include "proto/base/bytes.h"
#include "proto/base/fault_point.h"
#include "proto/segment/entry.h"
#include "proto/segment/reader_slot.h"
#include "proto/segment/segment.h"

namespace larder {

// One optimistic read of a home bucket's keys. Its results are valid only if Validate then passes.
class HomeReader {
 public:
  [[gnu::always_inline]] HomeReader(const SegmentView& segment, ReaderSlot& reader,
                                    HashCursor cursor)
      : segment_(segment), reader_(reader), geometry_(segment.geometry()) {
    while (true) {
      home_ = geometry_.GetHomeBucket(cursor);
      segment_.PrefetchHome(home_);
      HitFaultPoint("read.geometry");
      PublishHazard(reader_.home_offset, segment_.layout.index_offset + home_ * sizeof(Bucket));
      // Between the two loads of the geometry, since a restart can restore an earlier layout.
      outdated_ = segment_.IsOutdated();
      const Geometry reloaded = segment_.geometry();
      if (reloaded.word() == geometry_.word()) [[likely]] {
        break;
      }
      geometry_ = reloaded;
    }
    if (outdated_) [[unlikely]] {
      return;
    }
    HitFaultPoint("read.home");
    control_ = segment_.buckets()[home_].control();
    HitFaultPoint("read.version");
  }
  ~HomeReader() { PublishHazard(reader_.home_offset, 0); }

  HomeReader(const HomeReader&) = delete;
  HomeReader& operator=(const HomeReader&) = delete;

  // Whether the segment's layout differs from the view's. If so, no other method may be called.
  bool outdated() const { return outdated_; }
  const Geometry& geometry() const { return geometry_; }
  std::uint64_t home() const { return home_; }
  unsigned probe_limit() const { return GetProbeLimit(control_); }

  // Whether all entries read so far were live, and no key was missed. The fence pairs with the one
  // in Index::AdvanceVersion: had any read seen reused memory, these loads would see a newer
  // version, or the geometry that moved the keys to another table.
  bool Validate() const {
    std::atomic_thread_fence(std::memory_order_acquire);
    const std::uint64_t control =
        segment_.buckets()[home_].lanes[0].load(std::memory_order_relaxed);
    const std::uint64_t geometry = segment_.header().geometry.load(std::memory_order_relaxed);
    return ((control ^ control_) | (geometry ^ geometry_.word())) == 0;
  }

  // On success the sizes in `header` are valid, so its ranges are safe to read.
  [[gnu::always_inline]] bool LoadHeader(Slot slot, EntryHeader& header) const {
    HitFaultPoint("read.slot");
    PublishHazard(reader_.entry_offset, slot.offset());
    if (!Validate()) [[unlikely]] {
      return false;
    }
    HitFaultPoint("read.entry");
    header = EntryHeader::Load(segment_.base + slot.offset());
    if (header.body.size != 0) [[unlikely]] {
      PublishHazard(reader_.body_offset, header.body.offset);
      PublishHazard(reader_.body_size, header.body.size);
    }
    return Validate();
  }

  std::string_view GetKey(Slot slot, const EntryHeader& header) const {
    return {segment_.base + slot.offset() + header.key_offset(), header.key_size};
  }

 private:
  // Compiler fences suffice: the daemon reads hazards long after a store buffer drains.
  static void PublishHazard(std::atomic<std::uint64_t>& hazard, std::uint64_t value) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    hazard.store(value, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  const SegmentView& segment_;
  ReaderSlot& reader_;
  Geometry geometry_;
  std::uint64_t home_ = 0;
  std::uint64_t control_ = 0;
  bool outdated_ = false;
};

struct NoOpSlotCallback {
  void operator()(SlotId /*id*/, Slot /*slot*/) const {}
};

// kFastPath makes one attempt, at the first matching slot, and only for a value without a body;
// otherwise it returns kInconclusive. It serves nearly every read and its state fits in registers,
// so the processor overlaps more of the next lookup's cache misses.
enum class LookupMode { kFastPath, kFull };
inline constexpr SlotId kInconclusive = ~SlotId{0};

// Returns the key's slot and fills `header`, or returns kNoSlot. In either mode it returns
// kInconclusive if `segment` is outdated.
//
// `is_expired(Deadline)` also receives kNoDeadline. `get_buffer(size)` returns the destination for
// the value, or null to skip the copy. It may be called more than once, also before a miss, and
// must return the same buffer for the same size.
//
// `on_prefetch(SlotId, Slot)` runs while the candidate slot's entry is being prefetched, so its
// cost overlaps that cache miss.
template <LookupMode kMode = LookupMode::kFull, typename ExpiryPredicate, typename BufferProvider,
          typename SlotCallback = NoOpSlotCallback>
// NOLINTNEXTLINE(readability-function-cognitive-complexity): both modes share one protocol.
[[gnu::always_inline]] inline SlotId LookUpKey(const SegmentView& segment, ReaderSlot& reader,
                                               std::string_view key, std::uint64_t hash,
                                               EntryHeader& header, ExpiryPredicate&& is_expired,
                                               BufferProvider&& get_buffer,
                                               SlotCallback&& on_prefetch = {}) {
  // Writes to other keys of the home often invalidate a long copy. If the next attempt finds the
  // same body serial, the body was not freed in between, and the copy is valid.
  std::uint64_t copied_serial = 0;
  constexpr bool kIsFastPath = kMode == LookupMode::kFastPath;
  while (true) {
    const HomeReader home(segment, reader, GetHashCursor(hash));
    if (home.outdated()) [[unlikely]] {
      return kInconclusive;
    }
    SlotId found = kNoSlot;
    const auto try_slot = [&](SlotId id, Slot slot) __attribute__((always_inline)) {
      segment.PrefetchEntry(slot);
      if constexpr (kIsFastPath) {
        found = kInconclusive;
        if (slot.has_body()) [[unlikely]] {
          return true;
        }
      }
      on_prefetch(id, slot);
      if (!home.LoadHeader(slot, header) || (kIsFastPath && header.body.size != 0)) [[unlikely]] {
        return true;
      }
      HitFaultPoint("read.header");
      const std::string_view stored_key = home.GetKey(slot, header);
      if (!AreBytesEqual(stored_key, key)) [[unlikely]] {
        return kIsFastPath;
      }
      if (is_expired(header.deadline)) [[unlikely]] {
        found = kNoSlot;
        return true;
      }
      HitFaultPoint("read.key");
      if (char* value = get_buffer(header.value_size())) [[likely]] {
        if (header.body.serial != copied_serial) [[unlikely]] {
          CopyBytes(value, segment.base + header.body.offset, header.body.size);
          copied_serial = header.body.serial;
        }
        CopyBytes(value + header.body.size, stored_key.end(), header.tail_size);
      }
      found = id;
      return true;
    };
    ProbeSlots(segment.buckets(), home.home(), home.probe_limit(), hash, try_slot);
    HitFaultPoint("read.copied");
    if (home.Validate()) [[likely]] {
      return found;
    }
    if constexpr (kIsFastPath) return kInconclusive;
  }
}

}  // namespace larder
