#include "proto/segment/ownership.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstddef>

#include "proto/base/mapping.h"
#include "proto/segment/pins.h"
#include "proto/segment/segment.h"

namespace larder {
namespace {

template <std::size_t kBytes>
void WriteZeroes(int fd, off_t offset) {
  const std::array<char, kBytes> zeroes{};
  [[maybe_unused]] const ssize_t written = ::pwrite(fd, zeroes.data(), kBytes, offset);
}

struct flock MakeFirstByteLock(short type) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_len = 1};
}

}  // namespace

bool IsSegmentClaimed(int segment_fd) {
  struct flock lock = MakeFirstByteLock(F_RDLCK);
  return ::fcntl(segment_fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool ClaimSegment(int segment_fd) {
  struct flock lock = MakeFirstByteLock(F_WRLCK);
  // Any client can place a read lock, and must not keep a daemon from starting.
  return ::fcntl(segment_fd, F_OFD_SETLK, &lock) == 0 || !IsSegmentClaimed(segment_fd);
}

void InvalidateInstanceFile(int fd) { WriteZeroes<sizeof(InstanceFile)>(fd, 0); }

void InvalidateSegment(int fd) {
  SegmentHeader header{};
  if (::pread(fd, &header, sizeof header, 0) != sizeof header || header.layout_version == 0 ||
      header.layout_version > kLayoutVersion) {
    return;
  }
  WriteZeroes<sizeof SegmentHeader::instance>(fd, offsetof(SegmentHeader, instance));
  const auto file_size = static_cast<std::uint64_t>(::lseek(fd, 0, SEEK_END));
  const SegmentLayout layout = GetLayout(header);
  if (!layout.IsValid(file_size)) return;
  // The index is cleared first, so that a concurrent read fails validation instead of copying
  // zeroes, and so does the lookup that follows any later pin.
  PunchHole(fd, layout.index_offset, layout.index().end());
  std::uint64_t hole_start = SegmentLayout::kVersion1IndexOffset;
  for (const ByteRange pin : ListPins(fd, layout.heap())) {
    PunchHole(fd, hole_start, pin.offset);
    hole_start = pin.end();
  }
  PunchHole(fd, hole_start, file_size);
}

}  // namespace larder
