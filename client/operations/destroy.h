#pragma once

#include <fcntl.h>
#include <larder/result.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <filesystem>

#include "client/connection/errors.h"
#include "proto/base/unique_fd.h"
#include "proto/ipc/directory.h"
#include "proto/ipc/segment_name.h"
#include "proto/segment/ownership.h"

namespace larder {

// Removes the segment of the cache in `dir`, and returns whether it existed. Open clients miss
// until they connect to the next daemon. Fails while a daemon is running.
inline Result<bool> DestroyCache(const std::filesystem::path& dir) {
  const std::filesystem::path directory = ResolveDirectory(dir);
  const auto make_permission_error = [&](const std::string& target) {
    return Fail({ErrorCode::kPermissionDenied, "cannot remove " + target + " (" +
                                                   std::generic_category().message(errno) +
                                                   "); run this as root or as the daemon's user"});
  };
  const auto open_file = [&](const char* file) {
    return UniqueFd(::open((directory / file).c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
  };

  const UniqueFd lock = open_file(kLockFileName);
  if (!lock && errno != ENOENT) return make_permission_error("the cache in " + directory.string());
  const std::string name = FindSegmentName(directory);
  const UniqueFd segment(::shm_open(name.c_str(), O_RDWR, 0));
  if (!segment && errno != ENOENT) return make_permission_error("/dev/shm/" + name);
  if ((lock && ::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) ||
      (segment && IsSegmentClaimed(segment.get()))) {
    return Fail({ErrorCode::kExists,
                 "a daemon is running in " + directory.string() + "; stop it, then try again"});
  }

  if (segment && ::shm_unlink(name.c_str()) != 0) return make_permission_error("/dev/shm/" + name);
  if (const UniqueFd instance_file = open_file(kInstanceFileName))
    InvalidateInstanceFile(instance_file.get());
  if (segment) InvalidateSegment(segment.get());
  return static_cast<bool>(segment);
}

}  // namespace larder
