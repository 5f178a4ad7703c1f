#include "daemon/cache/runtime_directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "proto/base/fault_point.h"
#include "proto/ipc/directory.h"
#include "proto/ipc/segment_name.h"
#include "proto/text/format.h"

namespace larder {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void ThrowUnusablePath(const fs::path& path, const std::string& cause) {
  throw std::runtime_error(FormatText(
      "cannot use {} ({}); set --dir to a directory that this user owns", path.string(), cause));
}

UniqueFd OpenOwnedFile(const fs::path& path, int flags) {
  UniqueFd file(::open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW, 0600));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) {
    ThrowUnusablePath(path, std::generic_category().message(errno));
  }
  if (status.st_uid != ::geteuid() || !S_ISREG(status.st_mode)) {
    ThrowUnusablePath(path, FormatText("it is not a file of user {}", ::geteuid()));
  }
  return file;
}

}  // namespace

RuntimeDirectory::RuntimeDirectory(const fs::path& path) : path_(path) {
  std::error_code error;
  // World-searchable from creation: each socket checks its peer and can report why it rejects one.
  // No other thread exists yet for the umask to affect.
  const mode_t mask = ::umask(022);
  fs::create_directories(path, error);
  ::umask(mask);
  if (error) ThrowUnusablePath(path, error.message());

  // systemd-tmpfiles does not age out the contents of a locked directory. Any user can hold a
  // conflicting lock, so failure must not prevent the start.
  directory_ = UniqueFd(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  ::flock(directory_.get(), LOCK_SH | LOCK_NB);

  lock_ = OpenOwnedFile(path / kLockFileName, O_RDWR | O_CREAT);
  if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    throw std::runtime_error(
        FormatText("another larderd is already running in {}; stop it, or choose another --dir",
                   path.string()));
  }

  // Never replaced: clients of earlier daemons have this inode mapped.
  const UniqueFd instance_file = OpenOwnedFile(path / kInstanceFileName, O_RDWR | O_CREAT);
  if (const int error_number = ::posix_fallocate(instance_file.get(), 0, sizeof(InstanceFile))) {
    ThrowUnusablePath(path, std::generic_category().message(error_number));
  }
  instance_mapping_ =
      Mapping(instance_file.get(), sizeof(InstanceFile), Mapping::Access::kReadWrite);
  read_only_instance_file_ = OpenOwnedFile(path / kInstanceFileName, O_RDONLY);
}

std::string RuntimeDirectory::MigrateSegmentName() const {
  std::string name = ComputeSegmentName(path_);
  const std::string found_name = FindSegmentName(path_);
  if (found_name != name) fs::rename("/dev/shm/" + found_name, "/dev/shm/" + name);
  return name;
}

void RuntimeDirectory::CheckOwnership(const SegmentFile& segment) const {
  const SegmentHeader& header = segment.view().header();
  const bool used = header.instance != 0 || header.last_serial != 0;
  if (used && !HasSegmentId(segment.fd(), instance_mapping_.data<InstanceFile>()->segment_id)) {
    throw CorruptSegmentError(
        FormatText("{} does not name it, so the directory or the segment was replaced",
                   (path_ / kInstanceFileName).string()));
  }
}

std::uint64_t RuntimeDirectory::PublishInstance(const SegmentFile& segment) {
  const std::uint64_t instance =
      guard_.emplace(instance_mapping_.data<InstanceFile>()->instance).instance();
  segment.view().header().instance.store(instance, std::memory_order_release);
  HitFaultPoint("start.announcing");
  instance_mapping_.data<InstanceFile>()->segment_id.store(segment.id(), std::memory_order_release);
  instance_mapping_.data<InstanceFile>()->instance.store(instance, std::memory_order_release);
  return instance;
}

void RuntimeDirectory::RemoveSockets() const {
  for (const char* name :
       {kDataSocketName, kUpstreamSocketName, kControlSocketName, kRespSocketName}) {
    ::unlinkat(directory_.get(), name, 0);
  }
}

bool RuntimeDirectory::IsReplaced() const {
  struct stat status{};
  return ::fstat(read_only_instance_fd(), &status) == 0 && status.st_nlink == 0 &&
         ::stat((path_ / kInstanceFileName).c_str(), &status) == 0 &&
         ::stat((path_ / kDataSocketName).c_str(), &status) == 0;
}

}  // namespace larder
