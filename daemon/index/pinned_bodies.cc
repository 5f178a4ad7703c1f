#include "daemon/index/pinned_bodies.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

namespace larder {
namespace {

constexpr std::size_t kChecksPerBatch = 16;
constexpr std::int64_t kMinRoundIntervalMs = 50;

}  // namespace

bool PinnedBodies::PinBlocker::BlockLargeBodyPins(ByteRange body) {
  is_blocking_ = LockRangeExclusive(bodies_.segment_.fd(), body);
  if (is_blocking_) bodies_.blocked_.push_back(body);
  return is_blocking_;
}

void PinnedBodies::PinBlocker::UnblockPins() {
  UnlockRange(bodies_.segment_.fd(), bodies_.blocked_.back());
  bodies_.blocked_.pop_back();
}

bool PinnedBodies::IsImmovable(ByteRange body) const {
  return std::ranges::count(blocked_, body.offset, &ByteRange::offset) != 0 || IsPinned(body);
}

void PinnedBodies::Inherit() {
  const int fd = segment_.fd();
  const ByteRange heap = segment_.view().layout.heap();
  if (!larder::IsPinned(fd, heap)) return;
  // Any client can lock any range, so only pages that hold data and no entry are retained.
  auto end = static_cast<off_t>(heap.offset);
  for (off_t begin = 0;
       (begin = ::lseek(fd, end, SEEK_DATA)) >= 0 && std::cmp_less(begin, heap.end());) {
    end = ::lseek(fd, begin, SEEK_HOLE);
    if (end < 0) ThrowErrno("cannot seek in the segment");
    const ByteRange data{static_cast<std::uint64_t>(begin),
                         std::min<std::uint64_t>(end, heap.end()) - begin};
    for (const ByteRange pin : ListPins(fd, data)) {
      for (const ByteRange orphan : heap_.inherited().ListUnusedPages(pin)) {
        heap_.Inherit(orphan);
        Retain(orphan);
      }
    }
  }
}

void PinnedBodies::UpdateLargeBodyCounts(const EntryHeader& header, int delta) {
  linked_bytes_ += Heap::ComputeCharge(header.body.size) * delta;
  if (delta > 0) {
    linked_[header.body.offset] = {header.body.size, header.deadline != kNoDeadline};
  } else {
    linked_.erase(header.body.offset);
  }
}

void PinnedBodies::Free(ByteRange body, Arena::Cache cache) {
  IsPinned(body) ? Retain(body) : heap_.Free(body, cache);
}

void PinnedBodies::Retain(ByteRange body) {
  retained_.push_back(body);
  retained_bytes_ += Heap::ComputeCharge(body.size);
}

bool PinnedBodies::FreeUnpinned(std::size_t count) {
  const std::size_t initial_count = retained_.size();
  for (count = std::min(count, initial_count); count > 0; --count) {
    const ByteRange body = retained_.front();
    retained_.pop_front();
    retained_bytes_ -= Heap::ComputeCharge(body.size);
    // An inherited part of a body may be small, and still pinned.
    larder::IsPinned(segment_.fd(), body) ? Retain(body) : heap_.Free(body, Arena::Cache::kBypass);
  }
  return retained_.size() != initial_count;
}

bool PinnedBodies::RunMaintenanceBatch(std::int64_t now_ms) {
  if (remaining_in_round_ == 0 && now_ms >= next_round_ms_) remaining_in_round_ = retained_.size();
  if (remaining_in_round_ == 0) return false;
  const std::size_t count = std::min(remaining_in_round_, kChecksPerBatch);
  FreeUnpinned(count);
  remaining_in_round_ -= count;
  // Each check walks the kernel's whole list of pins, so many pins get fewer rounds.
  next_round_ms_ = now_ms + kMinRoundIntervalMs + std::ssize(retained_);
  return remaining_in_round_ != 0;
}

bool PinnedBodies::IsPinnedTotalAtMost(std::uint64_t max_bytes, bool with_ttl_only,
                                       std::uint64_t excluded_offset) {
  std::uint64_t pinned_upper_bound = linked_bytes_;
  if (pinned_upper_bound <= max_bytes ||
      !larder::IsPinned(segment_.fd(), segment_.view().layout.heap())) {
    return true;
  }
  auto next = linked_.lower_bound(last_unpinned_);
  for (std::size_t remaining = linked_.size(); remaining > 0 && pinned_upper_bound > max_bytes;
       --remaining, ++next) {
    if (next == linked_.end()) next = linked_.begin();
    const auto [offset, body] = *next;
    const bool evictable = offset != excluded_offset && (body.has_ttl || !with_ttl_only);
    if (evictable && IsPinned({offset, body.size})) continue;
    pinned_upper_bound -= Heap::ComputeCharge(body.size);
    last_unpinned_ = offset;
  }
  return pinned_upper_bound <= max_bytes;
}

std::uint64_t MeasurePinnedBytes(const SegmentFile& segment) {
  std::uint64_t bytes = 0;
  for (const ByteRange pin : ListPins(segment.fd(), GetLayout(segment.view().header()).heap()))
    bytes += pin.size;
  return bytes;
}

}  // namespace larder
