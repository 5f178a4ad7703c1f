#include "tests/faults/harness/segment_probe.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <stdexcept>

#include "proto/segment/lookup.h"

namespace larder::test {

constexpr std::uint64_t kGrowthBytes = 4 * kGiB;

SegmentProbe::SegmentProbe(const std::filesystem::path& segment)
    : file_(::open(segment.c_str(), O_RDWR | O_CLOEXEC)),
      mapping_(file_.get(), GetFileSize(file_.get()) + kGrowthBytes, Mapping::Access::kReadWrite) {}

SegmentView SegmentProbe::view() const {
  return {mapping_.data(), nullptr, GetLayout(*mapping_.data<SegmentHeader>())};
}

std::uint64_t SegmentProbe::GetHomeBucket(std::string_view key) const {
  return view().geometry().GetHomeBucket(GetHashCursor(view().HashKey(key)));
}

std::string SegmentProbe::FindKeyWithHome(const std::string& prefix, std::uint64_t home) const {
  // Starting here gives the keys of one prefix the same length.
  for (int number = 1'000'000;; ++number) {
    std::string key = prefix + std::to_string(number);
    if (GetHomeBucket(key) == home) return key;
  }
}

SegmentProbe::EntryLocation SegmentProbe::Find(std::string_view key) const {
  ReaderSlot reader_slot{};
  EntryLocation location;
  location.slot = LookUpKey(
      view(), reader_slot, key, view().HashKey(key), location.header,
      [](Deadline) { return false; }, [](std::size_t) -> char* { return nullptr; });
  if (location.slot == kNoSlot)
    throw std::runtime_error(std::string(key) + " is not in the segment");
  location.entry_offset = reader_slot.entry_offset;
  return location;
}

std::string SegmentProbe::ReadBytes(std::uint64_t offset, std::size_t size) const {
  std::string bytes(size, '\0');
  if (::pread(file_.get(), bytes.data(), size, static_cast<off_t>(offset)) < 0) {
    ThrowErrno("cannot read the segment");
  }
  return bytes;
}

std::uint64_t SegmentProbe::GetResidentBytes() const {
  struct stat status{};
  if (::fstat(file_.get(), &status) != 0) ThrowErrno("cannot stat the segment");
  return status.st_blocks * S_BLKSIZE;
}

}  // namespace larder::test
