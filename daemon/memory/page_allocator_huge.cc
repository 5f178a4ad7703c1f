// One huge page costs less than the 512 faults that it saves, here and in every reader. But on a
// virtual machine, collapsing memory that the host has not yet backed can take milliseconds, so
// another thread preallocates the next block while one fills.
#include <linux/mman.h>
#include <sys/mman.h>

#include <algorithm>

#include "daemon/memory/page_allocator.h"

namespace larder {
namespace {

// A cache smaller than this fits the TLB as it is.
constexpr std::uint64_t kMinResidentBytesForHugePages = 2 * kHugePage;
constexpr unsigned kBlocksSkippedAfterFailure = 32;

// Applies when writes outpace preallocation. The kernel can collapse several blocks in parallel.
constexpr std::uint64_t kMaxPreallocatedBlocks = 4;
// Enough for the entries, the buckets and the access words to grow concurrently.
constexpr std::size_t kMaxHugePageRequests = 3 * kMaxPreallocatedBlocks;
// Required below the resident limit, so that preallocation cannot displace a needed block.
constexpr std::uint64_t kPreallocationHeadroomBlocks = 3;

bool IsReady(const std::future<bool>& collapsed) {
  return collapsed.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace

void PageAllocator::TryAllocateHugePage(std::uint64_t block) {
  const auto find_request = [&] {
    return std::ranges::find(requests_, block, &HugePageRequest::block);
  };
  const bool was_requested = find_request() != requests_.end();
  if (!was_requested && !RequestHugePage(block, 1, std::launch::deferred)) return;

  std::uint64_t lookahead = 0;
  if (preallocation_enabled_)
    lookahead = was_requested && !IsReady(find_request()->collapsed) ? kMaxPreallocatedBlocks : 1;
  const std::uint64_t end = std::min<std::uint64_t>(block + 1 + lookahead, blocks_.size());
  for (std::uint64_t next = block + 1; next < end && requests_.size() < kMaxHugePageRequests;
       ++next) {
    // Deferred only if no thread can be started.
    RequestHugePage(next, kPreallocationHeadroomBlocks, std::launch::async | std::launch::deferred);
  }
  CompleteRequest(find_request());
}

bool PageAllocator::RequestHugePage(std::uint64_t block, std::uint64_t headroom_blocks,
                                    std::launch launch_policy) {
  if (!CanCollapseBlocks(page_size())) return false;
  const std::uint64_t first = block * block_pages_;
  const std::uint64_t end = first + block_pages_;
  if (resident_bytes() < kMinResidentBytesForHugePages ||
      resident_pages() + headroom_blocks * block_pages_ > resident_page_limit_ ||
      std::any_of(&state(first), &state(end),
                  [](State page_state) { return page_state != State::kAbsent; })) {
    return false;
  }
  if (huge_backoff_ > 0) {
    --huge_backoff_;
    return false;
  }
  // The kernel collapses only a range with a written page in it.
  const PageLocation location = GetLocation(first);
  const char zero = 0;
  if (::pwrite(location.fd, &zero, 1, location.offset) != 1) return false;
  const auto collapse = [location] {
    return ::madvise(location.address, kHugePage, MADV_COLLAPSE) == 0;
  };
  requests_.push_back({block, std::async(launch_policy, collapse)});
  SetState(first, end, State::kRequested);
  return true;
}

void PageAllocator::CompleteRequest(std::vector<HugePageRequest>::iterator request) {
  const std::uint64_t block = request->block;
  const bool is_huge = request->collapsed.get();
  requests_.erase(request);
  if (!is_huge) huge_backoff_ = kBlocksSkippedAfterFailure;
  // Trimmed last, since it is about to be filled.
  if (!std::exchange(blocks_[block].queued, true)) idle_blocks_.push_back(block);
  const std::uint64_t first = block * block_pages_;
  SetState(first, first + block_pages_, State::kAbsent);
  SetState(first, first + (is_huge ? block_pages_ : 1), State::kIdle);
}

void PageAllocator::CancelRequests(
    const std::function<bool(const HugePageRequest&)>& should_cancel) {
  std::erase_if(requests_, [&](HugePageRequest& request) {
    if (!should_cancel(request)) return false;
    request.collapsed.wait();
    const std::uint64_t first = request.block * block_pages_;
    PunchPages(first, first + block_pages_);
    SetState(first, first + block_pages_, State::kAbsent);
    return true;
  });
}

void PageAllocator::CancelStaleRequests() {
  CancelRequests([](const HugePageRequest& request) { return request.stale; });
  for (HugePageRequest& request : requests_) request.stale = true;
}

}  // namespace larder
