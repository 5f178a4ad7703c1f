#pragma once

#include <pwd.h>

#include <string>

namespace larder::cli {

// Returns `uid` in decimal if the user has no name.
inline std::string GetUserName(uid_t uid) {
  const passwd* user = ::getpwuid(uid);
  return user != nullptr ? user->pw_name : std::to_string(uid);
}

}  // namespace larder::cli
