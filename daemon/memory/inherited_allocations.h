#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "daemon/memory/page_allocator.h"

namespace larder {

// Allocations made by earlier daemons. jemalloc cannot adopt them, so they share no page with its
// own: a page is released when the last allocation on it is freed or moved.
class InheritedAllocations {
 public:
  InheritedAllocations(const SegmentLayout& layout, PageAllocator& pages)
      : heap_(layout.heap()),
        pages_(pages),
        live_bytes_(heap_.end() / pages.page_size() * sizeof(std::uint32_t),
                    Mapping::Access::kReadWrite),
        block_pages_(heap_.end() / kHugePage) {}

  // Throws CorruptSegmentError if `range` is not in the heap, or overfills a page.
  void Add(ByteRange range) {
    if (range.offset < heap_.offset || range.offset > heap_.end() ||
        range.size > heap_.end() - range.offset) {
      throw CorruptSegmentError("an entry lies outside the heap");
    }
    ForEachPage(range, [this](ByteRange page, std::uint32_t& live, std::uint64_t bytes) {
      if (live == 0) {
        pages_.Inherit(page);
        ++block_pages_[page.offset / kHugePage];
        ++pages_in_use_;
      }
      live += bytes;
      if (live > page.size) throw CorruptSegmentError("entries overlap");
    });
  }

  // True if that released a page.
  bool Remove(ByteRange range) {
    const std::uint64_t pages_before = pages_in_use_;
    ForEachPage(range, [this](ByteRange page, std::uint32_t& live, std::uint64_t bytes) {
      live -= bytes;
      if (live != 0) return;
      pages_.Release(page);
      --block_pages_[page.offset / kHugePage];
      --pages_in_use_;
    });
    return pages_in_use_ != pages_before;
  }

  // Whether the allocation at `offset` is inherited.
  bool Contains(std::uint64_t offset) const {
    return pages_in_use_ != 0 && offset < heap_.end() && block_pages_[offset / kHugePage] != 0 &&
           live_bytes_.data<std::uint32_t>()[offset >> std::countr_zero(pages_.page_size())] != 0;
  }
  // The offset of the first page in use that `range` touches.
  std::optional<std::uint64_t> FindUsedPage(ByteRange range) const {
    const std::uint64_t end = std::min(range.end(), heap_.end());
    for (std::uint64_t offset = range.offset & ~(pages_.page_size() - 1); offset < end;) {
      if (Contains(offset)) return offset;
      offset = RoundUp(offset + 1,
                       block_pages_[offset / kHugePage] == 0 ? kHugePage : pages_.page_size());
    }
    return std::nullopt;
  }

  // The runs of pages that `range` touches and no allocation does.
  std::vector<ByteRange> ListUnusedPages(ByteRange range) const {
    std::vector<ByteRange> runs;
    ForEachPage(range, [&](ByteRange page, std::uint32_t live, std::uint64_t /*bytes*/) {
      if (live != 0) {
        // Bodies are aligned to 4 KiB, so they can share a larger page. One byte of `range` retains
        // it.
        if (page.size > 4 * kKiB && live < page.size)
          runs.push_back({std::max(page.offset, range.offset), 1});
        return;
      }
      if (runs.empty() || runs.back().end() != page.offset) runs.push_back({page.offset, 0});
      runs.back().size += page.size;
    });
    return runs;
  }

  // The end of a window that starts at `from` and has about `bytes` of used pages. Zero if none.
  std::uint64_t FindWindowEnd(std::uint64_t from, std::uint64_t bytes) const {
    std::uint64_t end = 0;
    std::uint64_t covered = 0;
    for (std::uint64_t block = from / kHugePage; block < block_pages_.size() && covered < bytes;
         ++block) {
      if (block_pages_[block] == 0) continue;
      covered += block_pages_[block] * pages_.page_size();
      end = (block + 1) * kHugePage;
    }
    return end;
  }

  std::uint64_t page_bytes() const { return pages_in_use_ * pages_.page_size(); }

 private:
  // Calls `visit(page, its live bytes, the range's bytes on it)`.
  template <typename Visit>
  void ForEachPage(ByteRange range, Visit&& visit) const {
    const std::uint64_t size = pages_.page_size();
    for (std::uint64_t start = range.offset & ~(size - 1); start < range.end(); start += size) {
      visit(ByteRange{start, size},
            live_bytes_.data<std::uint32_t>()[start >> std::countr_zero(size)],
            std::min(range.end(), start + size) - std::max(range.offset, start));
    }
  }

  const ByteRange heap_;  // When the segment was adopted.
  PageAllocator& pages_;
  Mapping live_bytes_;                      // A std::uint32_t for each page.
  std::vector<std::uint16_t> block_pages_;  // Pages in use, for each kHugePage of the segment.
  std::uint64_t pages_in_use_ = 0;
};

}  // namespace larder
