#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <vector>

#include "daemon/memory/segment_file.h"
#include "proto/base/byte_range.h"
#include "proto/base/mapping.h"

namespace larder {

// A huge page spans one page of 8-byte page table entries: 32 MiB with 16 KiB pages, and 512 MiB
// with 64 KiB pages. On a shorter range MADV_COLLAPSE can succeed without allocating anything.
constexpr bool CanCollapseBlocks(std::uint64_t page_size) {
  return page_size / 8 * page_size == kHugePage;
}

// Allocates the pages of the segment and of the access words, whose offsets follow the segment's.
//
// A page is allocated before it is first written, so that a full tmpfs is an error and not SIGBUS.
// A released page stays idle, available for reuse, until Trim deallocates it.
class PageAllocator {
 public:
  // Lists the ranges that readers may be about to access. See ReaderSlot.
  using HazardSource = std::function<std::vector<ByteRange>()>;

  explicit PageAllocator(const SegmentFile& segment);

  void set_hazard_source(HazardSource source) { hazard_source_ = std::move(source); }
  // Above `bytes` resident, allocating deallocates idle pages, even those in hazard ranges.
  void set_resident_limit(std::uint64_t bytes) { resident_page_limit_ = bytes >> page_shift_; }
  // Whether huge pages are allocated before they are needed.
  void set_preallocation_enabled(bool enabled) { preallocation_enabled_ = enabled; }

  std::uint64_t page_size() const { return std::uint64_t{1} << page_shift_; }
  std::uint64_t words_offset() const { return words_offset_; }
  std::uint64_t used_bytes() const { return used_pages_ << page_shift_; }
  std::uint64_t resident_bytes() const { return resident_pages() << page_shift_; }

  // Extends the tracked ranges to cover `layout`, which may change words_offset(). Throws
  // std::system_error.
  void Extend(SegmentLayout layout);

  // Marks every page that overlaps `range` as used. False if the host is out of memory.
  bool Acquire(ByteRange range) {
    const std::uint64_t first = range.offset >> page_shift_;
    const std::uint64_t last = (range.end() - 1) >> page_shift_;
    return (last - first < 2 && state(first) == State::kUsed && state(last) == State::kUsed) ||
           AcquirePages(first, last + 1);
  }
  // Acquire, for pages that an earlier daemon filled.
  void Inherit(ByteRange range);
  // Releases the pages that lie entirely within `range`.
  void Release(ByteRange range);

  // Deallocates one batch of idle pages, down to `keep_bytes`. True if work remains.
  bool Trim(std::uint64_t keep_bytes);

  // Call about once a second. Frees the preallocated huge pages unused since the previous call.
  void CancelStaleRequests();

  // A reader that accesses a deallocated page makes the kernel allocate an untracked one. This
  // frees one batch of them, and returns true until it has scanned both files.
  bool FreeUntrackedPages();

 private:
  enum class State : std::uint8_t { kAbsent, kRequested, kIdle, kUsed };

  // A huge page's worth of pages.
  struct Block {
    bool tracked = false;  // Some page's state has been set.
    bool queued = false;   // In idle_blocks_.
  };

  struct PageLocation {
    int fd;
    off_t offset;
    char* address;
  };

  // A block being collapsed into a huge page. It is not accessed until CompleteRequest.
  struct HugePageRequest {
    std::uint64_t block;
    std::future<bool> collapsed;
    bool stale = false;
  };

  std::uint64_t resident_pages() const {
    return used_pages_ + idle_pages_ + requests_.size() * block_pages_;
  }
  State& state(std::uint64_t page) const { return states_.data<State>()[page]; }
  PageLocation GetLocation(std::uint64_t page) const;
  void SetState(std::uint64_t first, std::uint64_t end, State new_state);
  template <typename Visit>
  bool ForEachRun(std::uint64_t first, std::uint64_t end, State run_state, Visit&& visit);

  bool AcquirePages(std::uint64_t first, std::uint64_t end);
  bool Allocate(std::uint64_t first, std::uint64_t end);
  void TryAllocateHugePage(std::uint64_t block);
  // False unless all of `block` is absent, and `headroom_blocks` blocks fit in the resident limit.
  bool RequestHugePage(std::uint64_t block, std::uint64_t headroom_blocks,
                       std::launch launch_policy);
  // These two wait for the kernel. The first leaves the pages idle, the second absent.
  void CompleteRequest(std::vector<HugePageRequest>::iterator request);
  void CancelRequests(const std::function<bool(const HugePageRequest&)>& should_cancel);
  void CancelRequests() {
    CancelRequests([](const HugePageRequest&) { return true; });
  }
  void PunchPages(std::uint64_t first, std::uint64_t end);
  // Stops at `keep_pages` idle pages or after about `budget` system calls. Returns the budget left.
  std::int64_t PunchIdlePages(std::uint64_t keep_pages, std::int64_t budget, bool skip_hazards);

  const SegmentFile& segment_;
  const unsigned page_shift_;
  const std::uint64_t block_pages_;
  std::uint64_t words_offset_ = 0;
  Mapping states_;
  std::vector<Block> blocks_;
  std::deque<std::uint32_t> idle_blocks_;
  std::vector<HugePageRequest> requests_;
  HazardSource hazard_source_;
  std::uint64_t used_pages_ = 0;
  std::uint64_t idle_pages_ = 0;
  std::uint64_t resident_page_limit_ = 0;
  std::uint64_t untracked_scan_block_ = 0;
  unsigned huge_backoff_ = 0;
  bool preallocation_enabled_ = true;
};

}  // namespace larder
