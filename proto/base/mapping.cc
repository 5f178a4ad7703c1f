#include "proto/base/mapping.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cstdint>

#include "proto/base/limits.h"

namespace larder {
namespace {

constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
constexpr int kAnonymousFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

std::string FormatKibibytes(std::uint64_t bytes) {
  return std::to_string(RoundUp(bytes, kKiB) / kKiB) + " KiB";
}

[[noreturn]] void ThrowMapError(std::size_t size, bool is_private_writable = false) {
  const int error = errno;
  std::string limits;
  const auto append_limit = [&](int resource, const char* name) {
    const std::uint64_t limit = GetResourceLimit(resource);
    if (limit != UINT64_MAX) limits += std::string(name) + ", now " + FormatKibibytes(limit) + ", ";
  };
  if (error == EAGAIN) append_limit(RLIMIT_MEMLOCK, "raise ulimit -l (LimitMEMLOCK=)");
  if (error == ENOMEM) append_limit(RLIMIT_AS, "raise ulimit -v (LimitAS=)");
  if (error == ENOMEM && is_private_writable) {
    append_limit(RLIMIT_DATA, "raise ulimit -d (LimitDATA=)");
  }
  if (error == ENOMEM && limits.empty()) {
    limits = "check vm.overcommit_memory and vm.max_map_count, ";
  }
  throw std::system_error(
      error, std::generic_category(),
      "cannot map " + FormatKibibytes(size) + " of address space" +
          (limits.empty() ? "" : "; " + limits + "or restart larderd with a lower maxmemory"));
}

// Maps `fd`, or anonymous memory if it is negative, at `address` unless that is null.
void* MapUnlocked(void* address, int fd, std::size_t bytes, Mapping::Access access) {
  const bool is_writable = access == Mapping::Access::kReadWrite;
  const int flags = (fd < 0 ? kAnonymousFlags : MAP_SHARED) | (address != nullptr ? MAP_FIXED : 0);
  // Inaccessible until it is unlocked, so that mlockall(MCL_FUTURE) cannot populate it.
  void* mapped = ::mmap(address, bytes, PROT_NONE, flags, fd, 0);
  if (mapped != MAP_FAILED) {
    ::munlock(mapped, bytes);
    ::madvise(mapped, bytes, MADV_DONTDUMP);
    if (::mprotect(mapped, bytes, is_writable ? PROT_READ | PROT_WRITE : PROT_READ) == 0) {
      return mapped;
    }
  }
  const int error = errno;
  if (void* owned = mapped != MAP_FAILED ? mapped : address) ::munmap(owned, bytes);
  errno = error;
  ThrowMapError(bytes, fd < 0 && is_writable);
}

// Inaccessible, and aligned so that a large file can be mapped with huge pages.
void* ReserveRange(std::size_t size) {
  const std::size_t padding = size >= kHugePage ? kHugePage : 0;
  void* range = ::mmap(nullptr, size + padding, PROT_NONE, kAnonymousFlags, -1, 0);
  if (range == MAP_FAILED) ThrowMapError(size);
  if (padding == 0) return range;
  const auto start = reinterpret_cast<std::uintptr_t>(range);
  const std::size_t leading_bytes = RoundUp(start, kHugePage) - start;
  char* aligned = static_cast<char*>(range) + leading_bytes;
  if (leading_bytes != 0) ::munmap(range, leading_bytes);
  ::munmap(aligned + size, padding - leading_bytes);
  return aligned;
}

}  // namespace

Mapping::Mapping(int fd, std::size_t size, Access access)
    : size_(RoundUp(size, ::getpagesize())), access_(access) {
  address_ = MapUnlocked(ReserveRange(size_), fd, size_, access);
}

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  std::swap(address_, other.address_);
  std::swap(size_, other.size_);
  std::swap(access_, other.access_);
  return *this;
}

Mapping::~Mapping() {
  if (address_ != nullptr) ::munmap(address_, size_);
}

void Mapping::Remap(int fd, std::size_t bytes) {
  // Mapped at another address and then moved, so that the range is never inaccessible to readers.
  void* staged = MapUnlocked(nullptr, fd, bytes, access_);
  if (::mremap(staged, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, address_) == MAP_FAILED) {
    ::munmap(staged, bytes);
    ThrowMapError(bytes);
  }
}

std::uint64_t GetResourceLimit(int resource) {
  rlimit limit{};
  return ::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ? UINT64_MAX
                                                                               : limit.rlim_cur;
}

std::uint64_t GetFileSize(int fd) {
  struct stat status{};
  return ::fstat(fd, &status) == 0 ? status.st_size : 0;
}

void ExtendFile(int fd, std::uint64_t size, const std::string& name) {
  if (size <= GetFileSize(fd)) return;
  const std::string failure = "cannot extend " + name + " to " + FormatKibibytes(size);
  if (const std::uint64_t limit = GetResourceLimit(RLIMIT_FSIZE); size > limit) {
    throw std::system_error(
        EFBIG, std::generic_category(),
        failure + "; raise ulimit -f (LimitFSIZE=), now " + FormatKibibytes(limit));
  }
  if (::ftruncate(fd, static_cast<off_t>(size)) != 0) ThrowErrno(failure);
}

UniqueFd CreateSealedFile(const char* name, std::size_t size) {
  const std::string description = std::string("the shared memory file ") + name;
  UniqueFd file(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file) ThrowErrno("cannot create " + description);
  ExtendFile(file.get(), size, description);
  if (::fcntl(file.get(), F_ADD_SEALS, kSeals) != 0) ThrowErrno("cannot seal " + description);
  return file;
}

bool IsSealedFile(int fd, std::size_t size) {
  const int seals = ::fcntl(fd, F_GET_SEALS);
  struct stat status{};
  struct statfs filesystem{};
  // A hugetlb memfd takes seals too, but faults when its pool is empty.
  return seals >= 0 && (seals & kSeals) == kSeals && ::fstat(fd, &status) == 0 &&
         static_cast<std::size_t>(status.st_size) == size && ::fstatfs(fd, &filesystem) == 0 &&
         filesystem.f_type == TMPFS_MAGIC;
}

void PunchHole(int fd, std::uint64_t begin, std::uint64_t end) {
  ::fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(begin),
              static_cast<off_t>(end - begin));
}

}  // namespace larder
