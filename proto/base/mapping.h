#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "proto/base/unique_fd.h"

namespace larder {

// An address range that can be remapped while other threads read it. It is excluded from core dumps
// and from mlockall(MCL_FUTURE), which would populate a sparse file. Errors throw
// std::system_error.
class Mapping {
 public:
  enum class Access { kRead, kReadWrite };

  Mapping() = default;
  // Anonymous, zero-filled memory.
  Mapping(std::size_t size, Access access) : Mapping(-1, size, access) {}
  // `size` may exceed the file's, which lets the file grow into the mapping.
  Mapping(int fd, std::size_t size, Access access);
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  // Atomically replaces the range with a shared mapping of `fd`.
  void MapFile(int fd) { Remap(fd, size_); }
  // Atomically replaces the range with anonymous, zero-filled memory.
  void MapAnonymous() { Remap(-1, size_); }
  // MapAnonymous for the first `bytes`, a multiple of the page size.
  void MapAnonymousPrefix(std::size_t bytes) { Remap(-1, bytes); }

  template <typename T = char>
  T* data() const {
    return static_cast<T*>(address_);
  }
  std::size_t size() const { return size_; }

 private:
  void Remap(int fd, std::size_t bytes);

  void* address_ = nullptr;
  std::size_t size_ = 0;
  Access access_ = Access::kRead;
};

// The soft limit, or UINT64_MAX if there is none. `resource` is an RLIMIT_ constant.
std::uint64_t GetResourceLimit(int resource);

// Zero if fstat fails.
std::uint64_t GetFileSize(int fd);

// Makes the file at least `size` bytes long. Beyond RLIMIT_FSIZE it throws, and raises no SIGXFSZ.
void ExtendFile(int fd, std::uint64_t size, const std::string& name);

// A sparse memfd that is sealed against resizing, so that no process can cause SIGBUS in another.
UniqueFd CreateSealedFile(const char* name, std::size_t size);

// Whether `fd`, from an untrusted process, is such a file of `size` bytes.
bool IsSealedFile(int fd, std::size_t size);

// Frees the pages of `fd` from offset `begin` to `end`. They then read as zeroes.
void PunchHole(int fd, std::uint64_t begin, std::uint64_t end);

}  // namespace larder
