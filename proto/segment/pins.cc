#include "proto/segment/pins.h"

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <optional>

namespace larder {
namespace {

constexpr std::uint64_t kPinUnit = 4 * kKiB;

struct flock MakeRangeLock(ByteRange range, short type) {
  return {.l_type = type,
          .l_whence = SEEK_SET,
          .l_start = static_cast<off_t>(range.offset),
          .l_len = static_cast<off_t>(range.size)};
}

bool SetLock(int fd, ByteRange body, short type) {
  // One byte shorter, because the kernel would merge adjacent locks.
  struct flock lock = MakeRangeLock({body.offset, RoundUp(body.size, kPinUnit) - 1}, type);
  return ::fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

// The part of `range` under any one pin.
std::optional<ByteRange> FindPin(int fd, ByteRange range) {
  if (range.size == 0) return std::nullopt;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  struct flock lock = MakeRangeLock(range, F_WRLCK);
  if (::fcntl(fd, F_OFD_GETLK, &lock) != 0) return range;
  if (lock.l_type == F_UNLCK) return std::nullopt;
  const std::uint64_t start = lock.l_start;
  const std::uint64_t begin = std::max(range.offset, start / kPinUnit * kPinUnit);
  const std::uint64_t end = lock.l_len == 0 ? range.end() : RoundUp(start + lock.l_len, kPinUnit);
  return ByteRange{begin, std::min(end, range.end()) - begin};
}

}  // namespace

bool PinRange(int fd, ByteRange body) {
  const bool pinned = SetLock(fd, body, F_RDLCK);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return pinned;
}

bool LockRangeExclusive(int fd, ByteRange body) { return SetLock(fd, body, F_WRLCK); }

void UnlockRange(int fd, ByteRange body) { SetLock(fd, body, F_UNLCK); }

bool IsPinned(int fd, ByteRange range) { return FindPin(fd, range).has_value(); }

std::vector<ByteRange> ListPins(int fd, ByteRange range) {
  std::vector<ByteRange> pins;
  for (std::vector<ByteRange> unexplored{range}; !unexplored.empty();) {
    const ByteRange part = unexplored.back();
    unexplored.pop_back();
    if (const std::optional<ByteRange> pin = FindPin(fd, part)) {
      pins.push_back(*pin);
      unexplored.push_back({part.offset, pin->offset - part.offset});
      unexplored.push_back({pin->end(), part.end() - pin->end()});
    }
  }
  std::ranges::sort(pins, {}, &ByteRange::offset);
  return pins;
}

}  // namespace larder
