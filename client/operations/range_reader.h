#pragma once

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "client/operations/read_context.h"
#include "proto/segment/scan_cursor.h"

namespace larder {

// Reads the live local entries of a scan, one hash range at a time, without recording accesses.
class RangeReader {
 public:
  // Calls `restart()` and then `visit(SlotId, key, EntryHeader)` for each entry of the next range,
  // and retries after a concurrent write. Data that `visit` copied before a restart is invalid. An
  // entry's tail follows its key. Returns false if the segment is no longer readable.
  template <typename Restart, typename Visit>
  bool Read(const ReadContext& reader, ScanCursor& scan, Restart&& restart, Visit&& visit) {
    const Deadline time_bound = reader.mapping()->GetTimeUpperBound();
    while (true) {
      restart();
      visited_keys_.clear();
      segment_ = &reader.mapping()->segment();
      const SegmentView& segment = *segment_;
      const HomeReader home(segment, reader.slot(), scan.cursor());
      if (home.outdated()) {
        if (reader.mapping()->RefreshLayout()) continue;
        return false;
      }
      if (home.geometry().table().home_count == 0) return false;
      ScanCursor next = scan;
      const ScanCursor::Range range = next.Advance(home.geometry());
      ForEachHomeSlot(
          segment.buckets(), home.home(), home.probe_limit(), [&](SlotId id, Slot slot) {
            EntryHeader header;
            if (!home.LoadHeader(slot, header)) return;
            if (header.mirrored || reader.mapping()->IsExpired(header.deadline, time_bound)) return;
            const std::string_view key = home.GetKey(slot, header);
            const HashedKey entry(segment.HashKey(key), key);
            // A key that is being moved is briefly in two slots.
            if (!range.Contains(entry.first) || std::ranges::contains(visited_keys_, entry)) return;
            visited_keys_.push_back(entry);
            visit(id, key, header);
          });
      if (home.Validate()) {
        scan = next;
        return true;
      }
    }
  }

  // During `visit`, the view that its arguments refer to.
  const SegmentView& segment() const { return *segment_; }

  // Prefetches the entries of the next `range_count` ranges, so that their cache misses overlap.
  static void Prefetch(const ReadContext& reader, ScanCursor scan, int range_count) {
    const SegmentView& segment = reader.mapping()->segment();
    for (; range_count > 0 && !scan.done(); --range_count) {
      const HomeReader home(segment, reader.slot(), scan.cursor());
      if (home.outdated() || home.geometry().table().home_count == 0) return;
      ForEachHomeSlot(segment.buckets(), home.home(), home.probe_limit(), [&](SlotId, Slot slot) {
        segment.PrefetchEntry(slot);
        PrefetchLine(segment.base + slot.offset() + 2 * kCacheLine);
      });
      scan.Advance(home.geometry());
    }
  }

 private:
  using HashedKey = std::pair<std::uint64_t, std::string_view>;  // A hash and its key.

  const SegmentView* segment_ = nullptr;
  std::vector<HashedKey> visited_keys_;
};

}  // namespace larder
