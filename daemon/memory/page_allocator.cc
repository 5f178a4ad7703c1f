#include "daemon/memory/page_allocator.h"

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "proto/base/fault_point.h"

namespace larder {
namespace {

// In system calls of about 5 us. A call costs one more unit for each kPagesPerCall pages.
constexpr std::int64_t kBatchSyscallBudget = 32;
constexpr std::int64_t kPagesPerCall = 16;
constexpr std::int64_t kUnlimitedSyscallBudget = std::numeric_limits<std::int64_t>::max();

}  // namespace

PageAllocator::PageAllocator(const SegmentFile& segment)
    : segment_(segment),
      page_shift_(std::countr_zero(static_cast<unsigned>(::getpagesize()))),
      block_pages_(kHugePage >> page_shift_) {
  Extend(segment.view().layout);
  Inherit({0, sizeof(SegmentHeader)});
}

void PageAllocator::Extend(SegmentLayout layout) {
  const std::uint64_t old_words_block = words_offset_ / kHugePage;
  const std::uint64_t words_block = std::max(old_words_block, layout.file_bytes() / kHugePage);
  std::vector<Block> blocks(
      words_block + std::max(blocks_.size() - old_words_block, layout.access_bytes() / kHugePage));
  Mapping states(blocks.size() * block_pages_, Mapping::Access::kReadWrite);
  CancelRequests();
  const auto renumber_block = [&](std::uint64_t block) {
    return block < old_words_block ? block : block - old_words_block + words_block;
  };
  for (std::uint64_t block = 0; block < blocks_.size(); ++block) {
    if (!blocks_[block].tracked) continue;
    blocks[renumber_block(block)] = blocks_[block];
    std::copy_n(&state(block * block_pages_), block_pages_,
                states.data<State>() + renumber_block(block) * block_pages_);
  }
  for (std::uint32_t& block : idle_blocks_) block = renumber_block(block);
  blocks_ = std::move(blocks);
  states_ = std::move(states);
  words_offset_ = words_block * kHugePage;
  untracked_scan_block_ = 0;
}

PageAllocator::PageLocation PageAllocator::GetLocation(std::uint64_t page) const {
  const std::uint64_t offset = page << page_shift_;
  if (offset < words_offset()) {
    return {segment_.fd(), static_cast<off_t>(offset), segment_.view().base + offset};
  }
  const auto file_offset = static_cast<off_t>(offset - words_offset());
  return {segment_.words_fd(), file_offset,
          reinterpret_cast<char*>(segment_.view().words) + file_offset};
}

void PageAllocator::SetState(std::uint64_t first, std::uint64_t end, State new_state) {
  for (std::uint64_t page = first; page < end; ++page) {
    const State old_state = std::exchange(state(page), new_state);
    used_pages_ += int{new_state == State::kUsed} - int{old_state == State::kUsed};
    idle_pages_ += int{new_state == State::kIdle} - int{old_state == State::kIdle};
  }
  for (std::uint64_t block = first / block_pages_; block * block_pages_ < end; ++block) {
    blocks_[block].tracked = true;
    if (new_state == State::kIdle && !std::exchange(blocks_[block].queued, true)) {
      idle_blocks_.push_front(block);
    }
  }
}

// Calls `visit(first, end)` for each run of pages in `run_state`, until it returns false.
template <typename Visit>
bool PageAllocator::ForEachRun(std::uint64_t first, std::uint64_t end, State run_state,
                               Visit&& visit) {
  for (std::uint64_t page = first; page < end; ++page) {
    if (state(page) != run_state) continue;
    const std::uint64_t start = page;
    while (page < end && state(page) == run_state) ++page;
    if (!visit(start, page)) return false;
  }
  return true;
}

void PageAllocator::Inherit(ByteRange range) {
  SetState(range.offset >> page_shift_, RoundUp(range.end(), page_size()) >> page_shift_,
           State::kUsed);
}

void PageAllocator::Release(ByteRange range) {
  ForEachRun(RoundUp(range.offset, page_size()) >> page_shift_, range.end() >> page_shift_,
             State::kUsed, [this](std::uint64_t first, std::uint64_t end) {
               SetState(first, end, State::kIdle);
               return true;
             });
}

bool PageAllocator::AcquirePages(std::uint64_t first, std::uint64_t end) {
  for (std::uint64_t page = first; page < end; page = RoundUp(page + 1, block_pages_)) {
    if (state(page) < State::kIdle) TryAllocateHugePage(page / block_pages_);
  }
  ForEachRun(first, end, State::kIdle, [this](std::uint64_t from, std::uint64_t to) {
    SetState(from, to, State::kUsed);
    return true;
  });
  return ForEachRun(first, end, State::kAbsent,
                    [this](std::uint64_t from, std::uint64_t to) { return Allocate(from, to); });
}

bool PageAllocator::Allocate(std::uint64_t first, std::uint64_t end) {
  const std::uint64_t count = end - first;
  // Frees only `count` pages: after the limit is lowered, Trim frees the rest in the background.
  const std::uint64_t keep_pages = idle_pages_ - std::min(idle_pages_, count);
  if (resident_pages() + count > resident_page_limit_) CancelRequests();
  if (resident_pages() + count > resident_page_limit_) {
    PunchIdlePages(keep_pages, kUnlimitedSyscallBudget, true);
    PunchIdlePages(keep_pages, kUnlimitedSyscallBudget, false);
  }
  const PageLocation location = GetLocation(first);
  const auto allocate = [&] {
    const auto bytes = static_cast<off_t>(count << page_shift_);
    return TEMP_FAILURE_RETRY(::fallocate(location.fd, 0, location.offset, bytes)) == 0;
  };
  if (!allocate()) {
    CancelRequests();
    PunchIdlePages(keep_pages, kUnlimitedSyscallBudget, true);
    if (!allocate()) return false;
  }
  SetState(first, end, State::kUsed);
  return true;
}

void PageAllocator::PunchPages(std::uint64_t first, std::uint64_t end) {
  const PageLocation location = GetLocation(first);
  PunchHole(location.fd, location.offset, location.offset + ((end - first) << page_shift_));
  HitFaultPoint("pages.punched");
}

std::int64_t PageAllocator::PunchIdlePages(std::uint64_t keep_pages, std::int64_t budget,
                                           bool skip_hazards) {
  if (idle_pages_ <= keep_pages) return budget;
  const std::vector<ByteRange> hazards =
      skip_hazards && hazard_source_ ? hazard_source_() : std::vector<ByteRange>();
  for (std::size_t remaining = idle_blocks_.size();
       remaining > 0 && idle_pages_ > keep_pages && budget > 0; --remaining) {
    const std::uint32_t block = idle_blocks_.front();
    bool skipped = false;
    const auto punch_run = [&](std::uint64_t first, std::uint64_t end) {
      if (std::ranges::any_of(hazards, [&](const ByteRange& range) {
            return range.offset < end << page_shift_ && first << page_shift_ < range.end();
          })) {
        skipped = true;
        return true;
      }
      PunchPages(first, end);
      SetState(first, end, State::kAbsent);
      budget -= 1 + static_cast<std::int64_t>(end - first) / kPagesPerCall;
      return idle_pages_ > keep_pages && budget > 0;
    };
    if (!ForEachRun(block * block_pages_, (block + 1) * block_pages_, State::kIdle, punch_run))
      break;
    idle_blocks_.pop_front();
    blocks_[block].queued = skipped;
    if (skipped) idle_blocks_.push_back(block);
  }
  return budget;
}

bool PageAllocator::Trim(std::uint64_t keep_bytes) {
  // Preallocated pages are useless to a cache that was just emptied.
  if (resident_pages() > resident_page_limit_ || requests_.size() * block_pages_ > used_pages_)
    CancelRequests();
  const std::uint64_t keep_pages =
      std::min(keep_bytes >> page_shift_,
               resident_page_limit_ - std::min(resident_page_limit_, used_pages_));
  // Above the resident limit, pages are freed even if they are in a reader's hazard range.
  const std::int64_t budget = PunchIdlePages(keep_pages, kBatchSyscallBudget, true);
  return PunchIdlePages(resident_page_limit_ - std::min(resident_page_limit_, used_pages_), budget,
                        false) <= 0;
}

bool PageAllocator::FreeUntrackedPages() {
  const std::uint64_t first_words_block = words_offset() / kHugePage;
  for (std::int64_t budget = kBatchSyscallBudget; budget > 0; --budget) {
    const std::uint64_t start = untracked_scan_block_++;
    if (blocks_[start].tracked) {
      ForEachRun(start * block_pages_, untracked_scan_block_ * block_pages_, State::kAbsent,
                 [&](std::uint64_t first, std::uint64_t end) {
                   PunchPages(first, end);
                   --budget;
                   return true;
                 });
    } else {
      while (untracked_scan_block_ < blocks_.size() && untracked_scan_block_ != first_words_block &&
             !blocks_[untracked_scan_block_].tracked) {
        ++untracked_scan_block_;
      }
      PunchPages(start * block_pages_, untracked_scan_block_ * block_pages_);
    }
    if (untracked_scan_block_ == blocks_.size()) {
      // The file is longer than its layout after a shrink, or a kill during growth.
      PunchHole(segment_.fd(), words_offset(), words_offset() + 2 * kMaxSegmentBytes);
      untracked_scan_block_ = 0;
      return false;
    }
  }
  return true;
}

}  // namespace larder
