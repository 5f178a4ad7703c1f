#include "daemon/memory/segment_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <boost/interprocess/shared_memory_object.hpp>
#include <random>

#include "daemon/memory/sizing.h"
#include "proto/base/fault_point.h"
#include "proto/ipc/segment_name.h"
#include "proto/segment/ownership.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder {
namespace {

namespace ipc = boost::interprocess;

constexpr std::uint64_t kStatBlockBytes = 512;

struct stat StatFile(int fd) {
  struct stat status{};
  if (::fstat(fd, &status) != 0) ThrowErrno("cannot stat the segment");
  return status;
}

template <typename CreationTag>
UniqueFd OpenSharedMemory(const std::string& name, CreationTag creation_tag, ipc::mode_t mode,
                          auto... permissions) {
  try {
    const ipc::shared_memory_object object(creation_tag, name.c_str(), mode, permissions...);
    UniqueFd file(::fcntl(object.get_mapping_handle().handle, F_DUPFD_CLOEXEC, 0));
    if (!file) ThrowErrno("cannot open /dev/shm/" + name);
    return file;
  } catch (const ipc::interprocess_exception& error) {
    throw std::runtime_error(FormatText(
        "cannot open /dev/shm/{} ({}); /dev/shm must be writable, and if another user's cache left "
        "that file, run as that user or remove it with `larder destroy` as root",
        name, error.what()));
  }
}

// Writes the header in one call and sets the size last, so a kill leaves either a valid empty
// segment or one that fails validation.
void InitializeSegment(int fd, SegmentLayout layout, std::uint64_t seed) {
  // Unlike braces, this zeroes the padding too, which every client can read.
  auto header = SegmentHeader();
  header.magic = kSegmentMagic;
  header.layout_version = kLayoutVersion;
  header.layout = layout.Encode();
  header.id = GenerateIdentifier();
  header.seed = seed;
  if (::pwrite(fd, &header, sizeof header, 0) != sizeof header) {
    ThrowErrno("cannot create the segment; free or enlarge /dev/shm");
  }
  HitFaultPoint("start.header");
  // shared_memory_object::truncate would allocate every page.
  ExtendFile(fd, layout.file_bytes(), "the sparse segment");
}

SegmentLayout ReadCheckedLayout(int fd) {
  SegmentHeader header{};
  if (::pread(fd, &header, sizeof header, 0) != sizeof header || header.magic != kSegmentMagic) {
    throw CorruptSegmentError("its header is missing");
  }
  if (header.layout_version == 0 || header.layout_version > kLayoutVersion) {
    throw std::runtime_error(FormatText(
        "the cache's segment has layout version {} and this larderd supports only versions 1 to "
        "{}; start the release that wrote it, or drop its entries with `larder destroy`",
        header.layout_version, kLayoutVersion));
  }
  const SegmentLayout layout = GetLayout(header);
  if (!layout.IsValid(StatFile(fd).st_size) ||
      (layout.is_version1() &&
       (!std::has_single_bit(header.version1_size) || header.version1_size < kMinSegmentBytes ||
        header.version1_size != layout.file_bytes()))) {
    throw CorruptSegmentError("its size is wrong");
  }
  if (header.id == 0 || header.last_serial >= GetBucketVersion(~std::uint64_t{0}) / 2) {
    throw CorruptSegmentError("its header is corrupt");
  }
  return layout;
}

// A kill between any two of these stores leaves a header that the next daemon can upgrade.
void UpgradeHeader(SegmentHeader& header) {
  if (header.layout_version == 1) {
    header.geometry = header.version1_geometry.load();
    header.layout = GetLayout(header).Encode();
    std::atomic_ref(header.layout_version) = kLayoutVersion;
  }
  header.version1_geometry = 0;
}

// Returns the address space that RLIMIT_AS leaves for the segment and the access words. Throws if
// that or RLIMIT_FSIZE is too small for `layout`.
std::uint64_t CheckResourceLimits(SegmentLayout layout) {
  const auto check_limit = [](int resource, std::uint64_t required, std::string_view name) {
    const std::uint64_t limit = GetResourceLimit(resource);
    if (required <= limit) return limit;
    throw std::runtime_error(FormatText(
        "larderd needs {} for this segment, but {} is {}; raise that limit. A segment that was "
        "sized for a higher maxmemory shrinks at a start without the limit, and `larder destroy` "
        "removes it",
        FormatSize(required), name, FormatSize(limit)));
  };
  const std::uint64_t private_bytes = EstimatePrivateAddressSpace();
  check_limit(RLIMIT_FSIZE, layout.file_bytes(), "the file size limit (ulimit -f, LimitFSIZE=)");
  const std::uint64_t limit =
      check_limit(RLIMIT_AS, layout.file_bytes() + layout.access_bytes() + private_bytes,
                  "the address space limit (ulimit -v, LimitAS=)");
  // Half stays free for connections and their buffers.
  return std::min(limit / 2, limit - private_bytes);
}

std::uint64_t ComputeHostGrowthLimit() {
  const std::uint64_t ram = ::sysconf(_SC_PHYS_PAGES) * ::getpagesize();
  return ComputeLayout(2 * ram).file_bytes();
}

}  // namespace

std::uint64_t GenerateIdentifier() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>(1, ~std::uint64_t{0} - 1)(source);
}

void SegmentFile::CheckAddressSpace(const std::string& name, std::uint64_t maxmemory) {
  SegmentLayout layout = ComputeLayout(maxmemory);
  if (const UniqueFd file(::shm_open(name.c_str(), O_RDONLY, 0)); file) {
    try {
      layout = ComputeGrownLayout(ReadCheckedLayout(file.get()), maxmemory);
    } catch (const CorruptSegmentError&) {  // NOLINT(bugprone-empty-catch): it would be replaced.
    }
  }
  CheckResourceLimits(layout);
  // The kernel's own address space may be smaller than any limit.
  const Mapping trial(layout.file_bytes() + layout.access_bytes(), Mapping::Access::kRead);
}

SegmentFile SegmentFile::Open(const std::string& name, std::uint64_t maxmemory,
                              std::uint64_t growth_limit) {
  UniqueFd file =
      OpenSharedMemory(name, ipc::open_or_create, ipc::read_write, ipc::permissions(0600));
  const struct stat status = StatFile(file.get());
  if (status.st_uid != ::geteuid()) {
    throw std::runtime_error(
        FormatText("/dev/shm/{} belongs to user {}, so it cannot be trusted; run as that user, or "
                   "remove it with `larder destroy`",
                   name, status.st_uid));
  }
  if (!ClaimSegment(file.get())) {
    throw std::runtime_error(FormatText(
        "another larderd is using /dev/shm/{} for a directory of the same path; stop it, or choose "
        "another --dir",
        name));
  }
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    throw CorruptSegmentError("others may write to it");
  if (status.st_size == 0)
    InitializeSegment(file.get(), ComputeLayout(maxmemory), GenerateIdentifier());
  SegmentFile segment = Adopt(std::move(file), maxmemory,
                              growth_limit != 0 ? growth_limit : ComputeHostGrowthLimit());
  segment.read_only_file_ = OpenSharedMemory(name, ipc::open_only, ipc::read_only);
  return segment;
}

void SegmentFile::Discard(const std::string& name) {
  InvalidateSegment(OpenSharedMemory(name, ipc::open_only, ipc::read_write).get());
  ipc::shared_memory_object::remove(name.c_str());
}

SegmentFile SegmentFile::CreatePrivate(std::uint64_t size, std::uint64_t seed) {
  UniqueFd file(::memfd_create("larder-private", MFD_CLOEXEC));
  if (!file) ThrowErrno("cannot create a private segment");
  InitializeSegment(file.get(), {size, RoundUp(size / 16, kHugePage)}, seed);
  return Adopt(std::move(file));
}

SegmentFile SegmentFile::Adopt(UniqueFd file, std::uint64_t maxmemory, std::uint64_t growth_limit) {
  const SegmentLayout layout = ReadCheckedLayout(file.get());
  const SegmentLayout required = maxmemory != 0 ? ComputeGrownLayout(layout, maxmemory) : layout;
  SegmentFile segment;
  segment.file_ = std::move(file);
  // The access words take at most a seventh of the file's size.
  std::uint64_t reserved_bytes = std::min(
      {growth_limit, CheckResourceLimits(required) / 8 * 7, GetResourceLimit(RLIMIT_FSIZE)});
  for (;; reserved_bytes /= 2) {
    reserved_bytes = std::max(reserved_bytes / kHugePage * kHugePage, required.file_bytes());
    const std::uint64_t words_bytes =
        std::max(reserved_bytes / 7 / kHugePage * kHugePage, required.access_bytes());
    try {
      Mapping mapping(segment.fd(), reserved_bytes, Mapping::Access::kReadWrite);
      segment.words_file_ = CreateSealedFile("larder-access-words", words_bytes);
      segment.words_ = Mapping(segment.words_fd(), words_bytes, Mapping::Access::kReadWrite);
      segment.segment_ = std::move(mapping);
      break;
    } catch (const std::system_error&) {
      if (reserved_bytes == required.file_bytes()) throw;
    }
  }
  segment.view_ = {segment.segment_.data(), segment.words_.data<std::atomic<AccessWord>>(), layout};
  UpgradeHeader(segment.view_.header());
  segment.id_ = ComputeSegmentId(segment.fd(), kLayoutVersion);
  return segment;
}

void SegmentFile::Extend(SegmentLayout layout) {
  if (layout.file_bytes() > segment_.size() || layout.access_bytes() > words_.size() ||
      layout.index_offset > kMaxSegmentBytes) {
    throw std::runtime_error(FormatText(
        "the segment would grow to {}, but larderd could map only {} at its start; raise any limit "
        "on address space or file size (ulimit -v, ulimit -f), and restart it with the new "
        "maxmemory",
        FormatSize(layout.file_bytes()), FormatSize(segment_.size())));
  }
  ExtendFile(fd(), layout.file_bytes(), "the sparse segment");
}

void SegmentFile::PublishLayout(SegmentLayout layout) {
  view_.SetLayout(layout);
  view_.header().layout.store(layout.Encode(), std::memory_order_release);
}

UniqueFd SegmentFile::Reopen() const {
  // Not by its name, which may have been removed or given to another file.
  return UniqueFd(::open(FormatText("/proc/self/fd/{}", fd()).c_str(), O_RDONLY | O_CLOEXEC));
}

std::uint64_t SegmentFile::MeasureResidentBytes() const {
  return (StatFile(fd()).st_blocks + StatFile(words_fd()).st_blocks) * kStatBlockBytes;
}

}  // namespace larder
