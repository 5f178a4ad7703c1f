#include "daemon/eviction/saved_history.h"

#include <fcntl.h>

#include <type_traits>

#include "proto/base/fault_point.h"

namespace larder {
namespace {

constexpr std::uint64_t kBucketWordBytes = kLanes * sizeof(AccessWord);
constexpr std::uint64_t kHistoryChunkBytes = 256 * kKiB;
static_assert(std::is_trivially_copyable_v<LruClock> && sizeof(LruClock) <= kHugePage);

// The clock comes first, then each word at its offset in the access word file.
off_t GetClockOffset(const SegmentFile& segment) {
  return static_cast<off_t>(segment.view().layout.history_offset());
}

// Copies the words of the live buckets in chunks, and releases each chunk's source pages.
template <typename Copy>
bool MoveWords(const SegmentFile& segment, const Index& index, bool saving, Copy&& copy) {
  for (std::uint64_t n = 0; n < index.live_bucket_count();) {
    const std::uint64_t first = index.GetLiveBucket(n);
    std::uint64_t size = 0;
    for (; n < index.live_bucket_count() &&
           index.GetLiveBucket(n) == first + size / kBucketWordBytes && size < kHistoryChunkBytes;
         ++n) {
      size += kBucketWordBytes;
    }
    const auto words_offset = static_cast<off_t>(first * kBucketWordBytes);
    const off_t segment_offset = GetClockOffset(segment) + off_t{kHugePage} + words_offset;
    if (copy(segment.fd(), &index.word(first * kLanes), size, segment_offset) !=
        static_cast<ssize_t>(size)) {
      return false;
    }
    const std::uint64_t source_offset = saving ? words_offset : segment_offset;
    PunchHole(saving ? segment.words_fd() : segment.fd(), source_offset, source_offset + size);
    HitFaultPoint("history.moved");
  }
  return true;
}

}  // namespace

void SaveHistory(const SegmentFile& segment, const Index& index, const AccessRecorder& history) {
  const bool saved = ::pwrite(segment.fd(), &history.clock(), sizeof(LruClock),
                              GetClockOffset(segment)) == sizeof(LruClock) &&
                     MoveWords(segment, index, true, ::pwrite);
  segment.view().header().history_saved.store(saved ? 1 : 0, std::memory_order_relaxed);
}

void RestoreHistory(const SegmentFile& segment, const Index& index, AccessRecorder& history) {
  if (segment.view().header().history_saved.exchange(0, std::memory_order_relaxed) != 1) return;
  LruClock clock(0);
  if (::pread(segment.fd(), &clock, sizeof clock, GetClockOffset(segment)) != sizeof clock ||
      !clock.IsValid(history.now_ms())) {
    return;
  }
  MoveWords(segment, index, false, ::pread);
  history.RestoreClock(clock);
}

}  // namespace larder
