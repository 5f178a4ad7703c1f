#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>

#include "client/cli/text.h"
#include "client/cli/users.h"
#include "proto/text/format.h"

namespace larder::cli::dump {

inline bool IsTrustedUser(uid_t uid) {
  const char* sudo_uid = std::getenv("SUDO_UID");
  return uid == 0 || uid == ::geteuid() || (sudo_uid != nullptr && std::to_string(uid) == sudo_uid);
}

// Throws if `path` is in a world-writable directory, such as /tmp, and is owned by neither root,
// the effective user, nor the user who ran sudo. Any user could have created it there: a FIFO to
// read a dump, or a file with forged entries.
inline void RequireTrustedOwner(const std::filesystem::path& path) {
  struct stat file{};
  struct stat directory{};
  // The caller's open() reports a path that cannot be reached.
  if (::lstat(path.c_str(), &file) != 0 ||
      ::stat(std::filesystem::absolute(path).parent_path().c_str(), &directory) != 0) {
    return;
  }
  if ((directory.st_mode & S_IWOTH) == 0 || IsTrustedUser(file.st_uid)) return;
  throw std::runtime_error(FormatText(
      "{} is owned by user {} and is in a world-writable directory; use a private directory, or "
      "give - and redirect to the file if you trust that user",
      Escape(path.native()), GetUserName(file.st_uid)));
}

}  // namespace larder::cli::dump
