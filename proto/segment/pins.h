// A pin is a read lock on a large body's range of the segment file. It belongs to an open file
// description, so the kernel releases it on close and keeps it across daemons.
//
// A reader pins, then repeats the lookup. The daemon unlinks the entry, then checks for pins before
// it frees. Each side fences in between, so either the lookup misses the body or the pin is seen.
#pragma once

#include <cstdint>
#include <vector>

#include "proto/base/byte_range.h"
#include "proto/base/limits.h"

namespace larder {

// A longer value is one body on pages of its own, and can be pinned.
inline constexpr std::uint64_t kMaxUnpinnableBytes = 64 * kKiB;

// False if the lock fails. Pins on one description do not nest.
bool PinRange(int fd, ByteRange body);
// Makes PinRange fail on every other description. False if `body` is pinned. `fd` is writable.
bool LockRangeExclusive(int fd, ByteRange body);
// Releases a pin or an exclusive lock.
void UnlockRange(int fd, ByteRange body);

// These two see the pins of every description but `fd`'s own.
bool IsPinned(int fd, ByteRange range);
// The pinned parts of `range`, sorted and in whole pages. Takes time quadratic in their count.
std::vector<ByteRange> ListPins(int fd, ByteRange range);

}  // namespace larder
