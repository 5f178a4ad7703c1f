#include "proto/ipc/segment_name.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <fstream>
#include <limits>
#include <tuple>

#include "proto/base/hash.h"
#include "proto/base/unique_fd.h"
#include "proto/ipc/directory.h"
#include "proto/segment/segment.h"

namespace larder {
namespace {

namespace fs = std::filesystem;

// Naming a file inside the directory removes any trailing slash, whether or not it exists.
fs::path GetCanonicalFile(const fs::path& dir) {
  return fs::weakly_canonical(fs::absolute(dir) / kInstanceFileName);
}

std::string MakeSegmentName(const std::string& location) {
  return "larder-" + std::to_string(HashBytes(location, 0));
}

// mountinfo writes white space and backslashes as \ooo.
std::string UnescapeMountPath(std::string path) {
  for (std::size_t index = 0; (index = path.find('\\', index)) != std::string::npos; ++index) {
    path.replace(index, 4, 1, static_cast<char>(std::stoi(path.substr(index + 1, 3), nullptr, 8)));
  }
  return path;
}

std::string GetLocation(const fs::path& file) {
  struct statx status{};
  fs::path ancestor = file.parent_path();
  while (::statx(AT_FDCWD, ancestor.c_str(), 0, STATX_MNT_ID, &status) != 0 &&
         ancestor.has_relative_path()) {
    ancestor = ancestor.parent_path();
  }
  std::ifstream mounts("/proc/self/mountinfo");
  std::uint64_t mount_id = 0;
  for (std::string parent_id, device, root, mount_point;
       mounts >> mount_id >> parent_id >> device >> root >> mount_point;
       mounts.ignore(std::numeric_limits<std::streamsize>::max(), '\n')) {
    if ((status.stx_mask & STATX_MNT_ID) == 0 || mount_id != status.stx_mnt_id) continue;
    const fs::path relative_path = file.lexically_relative(UnescapeMountPath(mount_point));
    return device + (UnescapeMountPath(root) / relative_path).string();
  }
  // mountinfo omits the mount that contains a chroot, so the root's inode stands for its path.
  struct stat root{};
  ::stat("/", &root);
  return std::to_string(root.st_dev) + ' ' + std::to_string(root.st_ino) + file.string();
}

}  // namespace

std::string ComputeSegmentName(const fs::path& dir) {
  return MakeSegmentName(GetLocation(GetCanonicalFile(dir)));
}

std::string FindSegmentName(const fs::path& dir) {
  const fs::path file = GetCanonicalFile(dir);
  std::string path_name = MakeSegmentName(file);
  const UniqueFd segment(::shm_open(path_name.c_str(), O_RDONLY | O_NONBLOCK, 0));
  const UniqueFd instance_file(
      ::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  std::uint64_t segment_id = 0;
  const bool is_published = segment && instance_file &&
                            ::pread(instance_file.get(), &segment_id, sizeof segment_id,
                                    offsetof(InstanceFile, segment_id)) == sizeof segment_id &&
                            HasSegmentId(segment.get(), segment_id);
  return is_published ? path_name : ComputeSegmentName(dir);
}

std::uint64_t ComputeSegmentId(int fd, std::uint32_t layout_version) {
  struct stat status{};
  std::uint64_t header_id = 0;
  ::fstat(fd, &status);
  std::ignore = ::pread(fd, &header_id, sizeof header_id, offsetof(SegmentHeader, id));
  std::string text = std::to_string(status.st_dev) + ' ' + std::to_string(status.st_ino);
  // With the version in it, clients of an earlier version find their segment superseded.
  if (layout_version > 1) text += ' ' + std::to_string(layout_version);
  return HashBytes(text, header_id) | 1;
}

bool HasSegmentId(int fd, std::uint64_t id) {
  for (std::uint32_t version = 1; version <= kLayoutVersion; ++version) {
    if (ComputeSegmentId(fd, version) == id) return true;
  }
  return false;
}

}  // namespace larder
