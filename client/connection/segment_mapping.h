#pragma once

#include <atomic>
#include <cstdint>
#include <forward_list>
#include <memory>
#include <span>

#include "client/connection/pin_set.h"
#include "client/connection/suspension_detector.h"
#include "proto/base/clock.h"
#include "proto/base/mapping.h"
#include "proto/ipc/handshake.h"
#include "proto/segment/entry.h"
#include "proto/segment/lookup.h"
#include "proto/segment/segment.h"

namespace larder {

// A process's mappings of one segment, shared by all its Clients. Each segment layout gets a
// separate mapping that is never unmapped, so readers need no synchronization.
class SegmentMapping : public std::enable_shared_from_this<SegmentMapping> {
 public:
  // Returns the mapping of the segment in `response`, with that daemon's access words mapped. Moves
  // from the `fds` that it keeps. Requires ForkLock. Throws std::system_error.
  static std::shared_ptr<SegmentMapping> GetOrCreate(const HandshakeResponse& response,
                                                     std::span<UniqueFd> fds,
                                                     std::int64_t request_sent_ns);
  // The mapping used before the first connection. It is always superseded. Requires ForkLock.
  static const SegmentMapping& GetPlaceholder();

  // Called by the fork handlers.
  static void BeforeFork();
  static void AfterForkInChild();

  // The latest mapping. Acquire, paired with the release store in MapLayout.
  const SegmentView& segment() const { return *view_.load(std::memory_order_acquire); }

  // Maps the current layout without contacting the daemon. Returns false if the segment is retired
  // or cannot be mapped. Acquires ForkLock.
  bool RefreshLayout() const;
  // Repeats `look_up(const SegmentView&)`, which performs a full lookup, until its view is current.
  template <typename LookUpFunction>
  [[gnu::always_inline]] SlotId RunLookup(LookUpFunction&& look_up) const {
    do {
      if (const SlotId id = look_up(segment()); id != kInconclusive) [[likely]] {
        return id;
      }
    } while (RefreshLayout());
    return kNoSlot;
  }

  // Whether `instance` is still the latest daemon.
  bool IsCurrent(std::uint64_t instance) const {
    return ((published_instance() ^ instance) |
            (header_->instance.load(std::memory_order_relaxed) ^ instance)) == 0;
  }
  std::uint64_t published_instance() const {
    return instance_file_.data<InstanceFile>()->instance.load(std::memory_order_acquire);
  }
  // Whether the runtime directory now refers to another segment, or to none.
  bool IsSuperseded() const;

  // The next four methods require ForkLock. Retire releases a superseded segment's memory, or only
  // its header while pins exist. Lookups then miss.
  void Retire();
  bool retired() const { return retired_; }
  PinSet& pins() { return pins_; }
  void Unpin(const Body& body);

  std::int64_t GetTimeMs(clockid_t clock = CLOCK_MONOTONIC) const {
    return (ReadClockNs(clock) + clock_offset_ns_ +
            header_->suspended_ns.load(std::memory_order_relaxed)) /
           kNsPerMs;
  }

  // No deadline after the result has expired. Reads the coarse clock, which is several times
  // cheaper than the precise one.
  Deadline GetTimeUpperBound() const {
    return GetTimeMs(CLOCK_MONOTONIC_COARSE) + kCoarseClockLagMs;
  }

  // Reads the precise clock only if `deadline` is at most `time_upper_bound`.
  bool IsExpired(Deadline deadline, Deadline time_upper_bound) const {
    static_assert(kNoDeadline == 0);
    if (static_cast<std::uint64_t>(deadline - 1) >= static_cast<std::uint64_t>(time_upper_bound))
        [[likely]] {
      return false;
    }
    return deadline <= GetTimeMs();
  }
  // Whether the upstream connection that supplied this mirrored entry has missed its heartbeats.
  bool IsStale(const EntryHeader& header, Deadline time_upper_bound) const {
    const Deadline fresh_until =
        header_->fresh_until[GetSourceId(header.stamp)].load(std::memory_order_acquire);
    return (fresh_until <= time_upper_bound && fresh_until <= GetTimeMs()) ||
           suspension_.IsCacheTimeBehind(header_->suspended_ns);
  }
  // Whether a read of the entry is a miss.
  bool IsLogicallyAbsent(const EntryHeader& header, Deadline time_upper_bound) const {
    if (IsExpired(header.deadline, time_upper_bound)) return true;
    if (!header.mirrored) [[likely]] {
      return false;
    }
    return (header.stamp & kAbsentStamp) != 0 || IsStale(header, time_upper_bound);
  }
  bool IsExpired(Deadline deadline) const {
    return deadline != kNoDeadline && IsExpired(deadline, GetTimeUpperBound());
  }

 private:
  // Many times the longest kernel tick.
  static constexpr std::int64_t kCoarseClockLagMs = 250;

  struct LayoutMapping {
    SegmentView view;
    Mapping segment;
    Mapping access_words;
  };

  SegmentMapping();
  SegmentMapping(const HandshakeResponse& response, std::span<UniqueFd> fds,
                 std::int64_t request_sent_ns);
  // Both require ForkLock, and throw std::system_error.
  void MapLayout(SegmentLayout layout) const;
  bool MapLayoutIfChanged() const;
  // Returns -1 (anonymous zero pages) if the file is an earlier daemon's and too short for
  // `layout`.
  int SelectAccessWordsFile(SegmentLayout layout) const;
  void ReleaseSegment();

  mutable std::atomic<const SegmentView*> view_{nullptr};
  const SegmentHeader* header_ = nullptr;  // In the first mapping.
  Mapping instance_file_;
  std::int64_t clock_offset_ns_ = 0;
  std::uint64_t segment_id_ = 0;
  std::uint64_t mapped_instance_ = 0;
  bool retired_ = false;
  PinSet pins_;
  SuspensionDetector suspension_;
  UniqueFd segment_file_;
  UniqueFd access_words_file_;
  mutable std::forward_list<LayoutMapping> mappings_;  // Newest first.
};

}  // namespace larder
