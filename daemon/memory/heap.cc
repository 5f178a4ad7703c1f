#include "daemon/memory/heap.h"

#include "daemon/log/log.h"
#include "proto/base/check.h"

namespace larder {

void Heap::Inherit(ByteRange allocation) {
  inherited_.Add(allocation);
  inherited_bytes_ += ComputeCharge(allocation.size);
}

void Heap::StartArena() {
  constexpr std::uint64_t kStart = SegmentLayout::kHeapOffset;
  arena_.emplace(segment_.view().base, ByteRange{kStart, segment_.reserved_bytes() - kStart},
                 pages_, inherited_);
  SetEnd(segment_.view().layout.heap().end());
}

void Heap::SetEnd(std::uint64_t end) {
  end_ = end;
  arena_->set_heap_end(end);
}

std::uint64_t Heap::Reserve(std::uint64_t size, Arena::Cache cache) {
  const std::uint64_t charge = ComputeCharge(size);
  const std::uint64_t offset = arena_->Allocate(charge, cache);
  if (offset == 0) return 0;
  if (offset + charge > end_) [[unlikely]] {
    if (growth_handler_) growth_handler_(offset + charge);
    if (offset + charge > end_) {
      arena_->Free(offset, charge, Arena::Cache::kBypass);
      return 0;
    }
  }
  arena_bytes_ += charge;
  return offset;
}

std::uint64_t Heap::Allocate(std::uint64_t size, Arena::Cache cache) {
  const ByteRange allocation{Reserve(size, cache), size};
  if (allocation.offset == 0 || pages_.Acquire(allocation)) return allocation.offset;
  Free(allocation, Arena::Cache::kBypass);
  return 0;
}

void Heap::Free(ByteRange allocation, Arena::Cache cache) {
  const std::uint64_t charge = ComputeCharge(allocation.size);
  if (!inherited_.Contains(allocation.offset)) [[likely]] {
    arena_->Free(allocation.offset, charge, cache);
    LARDER_CHECK(charge <= arena_bytes_);
    arena_bytes_ -= charge;
  } else {
    if (inherited_.Remove(allocation)) arena_->FreePlaceholders(allocation);
    LARDER_CHECK(charge <= inherited_bytes_);
    inherited_bytes_ -= charge;
  }
}

Arena::Statistics Heap::Reconcile() {
  const Arena::Statistics statistics = arena_->ReadStatistics();
  LARDER_DCHECK(statistics.allocated == arena_bytes_);
  if (statistics.allocated != arena_bytes_) {
    LogError("counted {} bytes in the arena but jemalloc reports {}; please report this bug",
             arena_bytes_, statistics.allocated);
    arena_bytes_ = statistics.allocated;
    ++correction_count_;
  }
  return statistics;
}

}  // namespace larder
