#include "daemon/store/compactor.h"

#include <algorithm>

namespace larder {
namespace {

constexpr std::uint64_t kHomesPerBatch = 8;
// Moving this many bytes takes about as long as visiting a home.
constexpr std::uint64_t kBytesPerHome = 2 * kKiB;

}  // namespace

Compactor::Compactor(Keyspace& keys, const MemoryLimiter& limiter, std::uint64_t first_offset,
                     std::uint64_t max_body_bytes)
    : keys_(keys),
      limiter_(limiter),
      first_offset_(first_offset),
      max_body_bytes_(max_body_bytes),
      window_end_(keys.heap().inherited().FindWindowEnd(first_offset, GetWindowBytes())) {}

// Both copies of a window exist until its pass ends.
std::uint64_t Compactor::GetWindowBytes() const { return keys_.used_bytes() / 64 + 1; }

std::uint64_t Compactor::EstimateHomesPerRound() const {
  const std::uint64_t window = std::max(GetWindowBytes(), kHugePage);
  const std::uint64_t passes =
      is_draining() ? keys_.heap().inherited().page_bytes() / window + 1 : 1;
  return passes * keys_.index().live_bucket_count() + keys_.entry_bytes() / kBytesPerHome;
}

bool Compactor::ShouldMove(std::uint64_t offset) {
  if (keys_.heap().inherited().Contains(offset))
    return first_offset_ <= offset && offset < window_end_;
  return !is_draining() && keys_.heap().arena().IsInSparseSlab(offset);
}

bool Compactor::Run(std::uint64_t home_count) {
  // Cached regions would keep their slabs from emptying.
  if (!is_draining()) keys_.heap().arena().FlushCache();
  for (std::uint64_t done = 0; done < home_count; done += kHomesPerBatch) {
    batch_.clear();
    for (std::uint64_t i = 0; i < kHomesPerBatch && !cursor_.done(); ++i) {
      keys_.index().CollectSlots(cursor_, batch_);
    }
    done += MoveBatch() / kBytesPerHome;
    if (cursor_.done()) return EndPass();
  }
  return false;
}

// Returns the bytes moved.
std::uint64_t Compactor::MoveBatch() {
  const Index& index = keys_.index();
  std::erase_if(batch_, [&](SlotId id) {
    const Slot slot = index.slot(id);
    if (!slot.has_body() && !ShouldMove(slot.offset())) return true;
    index.segment().PrefetchEntry(slot);
    return false;
  });
  std::uint64_t bytes = 0;
  for (const SlotId id : batch_) {
    const Entry entry = index.entry(id);
    const Body& body = entry.header.body;
    // A view created during the move would retain the original as well as the copy.
    PinnedBodies::PinBlocker pin_blocker(keys_.pinned());
    const bool with_body = body.size != 0 && body.size <= max_body_bytes_ &&
                           ShouldMove(body.offset) &&
                           !keys_.pinned().IsImmovable(entry.body_range()) &&
                           (Heap::ComputeCharge(body.size) <= limiter_.free_bytes() ||
                            pin_blocker.BlockPins(entry.body_range()));
    // Checked again, because earlier moves may have made its slab the current one.
    if (!with_body && !ShouldMove(entry.offset)) continue;
    if (!keys_.Relocate(id, with_body)) {
      failed_in_pass_ = true;
      continue;
    }
    bytes += entry.header.entry_size() + (with_body ? body.size : 0);
    moved_in_pass_ = true;
    ++relocated_count_;
  }
  return bytes;
}

bool Compactor::EndPass() {
  const bool stuck = !moved_in_pass_ && (failed_in_pass_ || !is_draining());
  if (is_draining() && !failed_in_pass_) {
    window_end_ = keys_.heap().inherited().FindWindowEnd(window_end_, GetWindowBytes());
  }
  cursor_ = ScanCursor::MakeSequential();
  moved_in_pass_ = false;
  failed_in_pass_ = false;
  return stuck;
}

}  // namespace larder
