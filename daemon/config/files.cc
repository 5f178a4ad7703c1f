#include "daemon/config/files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstdlib>
#include <tuple>

#include "daemon/config/error.h"
#include "proto/base/limits.h"
#include "proto/base/unique_fd.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder {
namespace {

constexpr std::size_t kMaxFileBytes = kMiB;

// Takes the cause from errno.
ConfigError MakeFileError(const std::filesystem::path& path, std::string_view action,
                          std::string_view remedy) {
  const std::string cause = std::generic_category().message(errno);
  return {path.string(), FormatText("cannot {} the file: {}; {}", action, cause, remedy),
          ConfigError::Kind::kRejected};
}

bool CopyPermissions(const struct stat& from, int file) {
  // Only root may change the owner, but any member of the group may preserve the group.
  if (::fchown(file, from.st_uid, from.st_gid) != 0) {
    std::ignore = ::fchown(file, static_cast<uid_t>(-1), from.st_gid);
  }
  return ::fchmod(file, from.st_mode & ALLPERMS) == 0;
}

}  // namespace

std::string ReadSmallFile(const std::filesystem::path& path) {
  constexpr std::string_view kRemedy = "check its path, and that the daemon's user may read it";
  // Opening a named pipe would otherwise block.
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) throw MakeFileError(path, "read", kRemedy);
  std::string contents(std::min<std::size_t>(status.st_size, kMaxFileBytes + 1), '\0');
  if (!S_ISREG(status.st_mode) || contents.size() > kMaxFileBytes) {
    throw ConfigError(path.string(), FormatText("not a regular file of at most {}; check the path",
                                                FormatSize(kMaxFileBytes)));
  }
  const ssize_t size = ::read(file.get(), contents.data(), contents.size());
  if (size < 0) throw MakeFileError(path, "read", kRemedy);
  contents.resize(size);
  return contents;
}

void ReplaceFile(const std::filesystem::path& path, std::string_view contents, bool has_secret) {
  constexpr std::string_view kRemedy =
      "let the daemon's user write to it and to its directory, or edit it by hand";
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || ::access(path.c_str(), W_OK) != 0) {
    throw MakeFileError(path, "replace", kRemedy);
  }
  if (has_secret) status.st_mode &= ~S_IRWXO;
  const std::filesystem::path target = std::filesystem::canonical(path);
  std::string temporary_path = target.string() + ".XXXXXX";
  const UniqueFd file(::mkostemp(temporary_path.data(), O_CLOEXEC));
  if (!file) throw MakeFileError(path, "replace", kRemedy);
  if (!WriteAll(file.get(), contents) || !CopyPermissions(status, file.get()) ||
      ::fsync(file.get()) != 0 || ::rename(temporary_path.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    ::unlink(temporary_path.c_str());
    errno = cause;
    throw MakeFileError(path, "replace", kRemedy);
  }
  const UniqueFd directory(::open(target.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  if (directory) ::fsync(directory.get());
}

}  // namespace larder
