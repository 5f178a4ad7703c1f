// The shared segment: a sparse file, sized in proportion to maxmemory, that only the daemon writes.
// docs/internals.md describes it. In order of offset:
//
//   header
//   entries, from 4 MiB
//   index, two sides
//   eviction history, between a clean stop and the next start
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "proto/base/byte_range.h"
#include "proto/base/bytes.h"
#include "proto/base/hash.h"
#include "proto/base/limits.h"
#include "proto/segment/access_word.h"
#include "proto/segment/bucket.h"
#include "proto/segment/geometry.h"
#include "proto/segment/mirror.h"

namespace larder {

inline constexpr std::uint64_t kSegmentMagic = 0x0a01'7265'6472'616c;  // "larder\1\n"
// The version of the segment's contents. The handshake and the ring have their own.
inline constexpr std::uint32_t kLayoutVersion = 2;

// The range of sizes in layout version 1. The maximum is also the range of a slot's offset.
inline constexpr std::uint64_t kMinSegmentBytes = kGiB;
inline constexpr std::uint64_t kMaxSegmentBytes = 4096 * kGiB;

struct SegmentHeader {
  // Stored last when the segment is created. These first two keep their offsets in every layout.
  std::atomic<std::uint64_t> magic;
  std::uint32_t layout_version;
  std::uint64_t version1_size;  // The file's size in layout version 1. Otherwise unused.
  std::uint64_t id;             // Random, never zero.
  std::uint64_t seed;

  // `geometry` in layout version 1. It is zero after the upgrade, which sends readers of that
  // version to the empty bucket at kVersion1IndexOffset.
  alignas(kCacheLine) std::atomic<std::uint64_t> version1_geometry;
  // Identifies the latest daemon, as InstanceFile does. Zero after InvalidateSegment.
  std::atomic<std::uint64_t> instance;
  // Cache time is the daemon's CLOCK_MONOTONIC plus this, the time the host has spent suspended.
  std::atomic<std::int64_t> suspended_ns;
  AccessWordParameters access_tracker;
  std::atomic<std::uint32_t> sample_threshold;  // For IsSampled.
  // A Geometry. The daemon's release store pairs with a reader's acquire load, so every bucket that
  // it maps to is initialized.
  std::atomic<std::uint64_t> geometry;
  // An encoded SegmentLayout. The daemon's release store pairs with the acquire load of a client
  // that maps it. The daemon then changes `geometry` before it writes to the moved index or reuses
  // the old one, so a reader compares this word once, after loading `geometry`.
  std::atomic<std::uint64_t> layout;

  // Readers never access this group, so its cache lines stay exclusive to the daemon.
  // The source of versions, stamps and serials. It never restarts, so none of them repeats.
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> last_serial;
  std::atomic<std::uint64_t> history_saved;
  // Identifies the MirrorScope that the entries agree with. Zero for none.
  std::atomic<std::uint64_t> mirror_scope_hash;

  // For ReadSample. Readers load it only for a sampled key.
  alignas(2 * kCacheLine) std::atomic<std::uint32_t> sample_position;

  // For each source, the cache time from which readers must not serve its entries. The daemon's
  // release store pairs with a reader's acquire load: a reader that sees a time also sees the
  // removal of every entry that was stale before it was stored.
  alignas(2 * kCacheLine) std::array<std::atomic<std::int64_t>, kMaxSources> fresh_until;
};

static_assert(offsetof(SegmentHeader, last_serial) == 2 * kCacheLine, "as in layout version 1");

// The `current` file in the runtime directory. It lets a client detect a new daemon without a
// system call, even a daemon that could not open the old segment.
struct InstanceFile {
  // The daemon stores `segment_id`, then `instance` with release; clients load it with acquire.
  // The low half is a robust futex: the kernel sets it to FUTEX_OWNER_DIED when the daemon ends.
  std::atomic<std::uint64_t> instance;
  std::atomic<std::uint64_t> segment_id;  // Zero after `larder destroy`.
};

// The offsets of a segment's parts. Both fields are multiples of kHugePage.
//
// It can also describe a segment of layout version 1, whose index precedes its entries. The daemon
// moves such an index before it serves any client.
struct SegmentLayout {
  static constexpr std::uint64_t kVersion1IndexOffset = kHugePage;
  static constexpr std::uint64_t kHeapOffset = 2 * kHugePage;

  std::uint64_t index_offset = 0;
  std::uint64_t side_bytes = 0;

  static SegmentLayout DescribeVersion1(std::uint64_t file_bytes) {
    return {kVersion1IndexOffset, file_bytes / 64};
  }
  static SegmentLayout Decode(std::uint64_t word) {
    return {(word >> 32) * kHugePage, (word & 0xFFFF'FFFF) * kHugePage};
  }
  std::uint64_t Encode() const { return index_offset / kHugePage << 32 | side_bytes / kHugePage; }
  bool operator==(const SegmentLayout&) const = default;

  bool is_version1() const { return index_offset == kVersion1IndexOffset; }
  std::uint64_t side_buckets() const { return side_bytes / sizeof(Bucket); }
  ByteRange index() const { return {index_offset, 2 * side_bytes}; }
  std::uint64_t heap_offset() const { return is_version1() ? 8 * side_bytes : kHeapOffset; }
  ByteRange heap() const {
    return {heap_offset(), (is_version1() ? mapped_bytes() : index_offset) - heap_offset()};
  }
  std::uint64_t history_offset() const { return is_version1() ? 4 * side_bytes : index().end(); }
  // The prefix of the file that a reader maps.
  std::uint64_t mapped_bytes() const { return is_version1() ? 64 * side_bytes : index().end(); }
  // The file's minimum size. It is never truncated, since a reader may map an earlier layout.
  std::uint64_t file_bytes() const {
    return std::max(mapped_bytes(), history_offset() + kHugePage + access_bytes());
  }
  // The used prefix of the separate file of access words, one for each lane of each bucket.
  std::uint64_t access_bytes() const { return 2 * side_buckets() * kLanes * sizeof(AccessWord); }

  // Whether a daemon could have published this layout in a file of `file_size` bytes.
  bool IsValid(std::uint64_t file_size) const {
    return index_offset != 0 && index_offset != kHeapOffset && index_offset <= kMaxSegmentBytes &&
           side_bytes != 0 && side_bytes <= kMaxSegmentBytes / 64 && file_bytes() <= file_size;
  }
};

// For a header of any supported layout version. Acquire: see SegmentHeader::layout.
inline SegmentLayout GetLayout(const SegmentHeader& header) {
  return header.layout_version == 1
             ? SegmentLayout::DescribeVersion1(header.version1_size)
             : SegmentLayout::Decode(header.layout.load(std::memory_order_acquire));
}

// One process's mapping of a segment and its access words, in one layout.
struct SegmentView {
  SegmentView() = default;
  SegmentView(char* segment, std::atomic<AccessWord>* access_words, SegmentLayout mapped_layout)
      : base(segment), words(access_words), seed(header().seed) {
    SetLayout(mapped_layout);
  }

  void SetLayout(SegmentLayout mapped_layout) {
    layout = mapped_layout;
    index = reinterpret_cast<Bucket*>(base + layout.index_offset);
    side_buckets = layout.side_buckets();
    layout_word = layout.Encode();
  }
  // Whether the daemon has changed the layout. Acquire keeps it before the next load of geometry.
  bool IsOutdated() const { return header().layout.load(std::memory_order_acquire) != layout_word; }

  SegmentHeader& header() const { return *reinterpret_cast<SegmentHeader*>(base); }
  Bucket* buckets() const { return index; }
  Geometry geometry() const {
    return {header().geometry.load(std::memory_order_acquire), side_buckets};
  }
  std::uint64_t HashKey(std::string_view key) const { return HashBytes(key, seed); }

  // These two overlap the cache misses of the lookups in a batch. Neither can fault.
  void PrefetchHome(std::uint64_t home) const {
    PrefetchLine(&buckets()[home]);
    PrefetchLine(&words[home * kLanes]);
  }
  void PrefetchEntry(Slot slot) const {
    PrefetchLine(base + slot.offset());
    PrefetchLine(base + slot.offset() + kCacheLine);
  }

  char* base = nullptr;
  std::atomic<AccessWord>* words = nullptr;
  std::uint64_t seed = 0;
  // SetLayout derives these three from `layout`.
  Bucket* index = nullptr;
  std::uint64_t side_buckets = 0;
  std::uint64_t layout_word = 0;
  SegmentLayout layout;
};

}  // namespace larder
