#include "client/cli/dump/dump_output.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <stdexcept>

#include "client/cli/dump/file_owner.h"
#include "client/cli/output.h"
#include "client/cli/text.h"
#include "proto/base/limits.h"

namespace larder::cli::dump {
namespace {

// Starting writeback during the dump shortens the final fsync.
constexpr std::uint64_t kWritebackIntervalBytes = 4 * kMiB;

// Sequentially consistent, for the signal handler.
std::atomic<const char*> temporary_file_path = nullptr;

void RemoveTemporaryFile() {
  if (const char* path = temporary_file_path.exchange(nullptr)) ::unlink(path);
}

void InstallCleanupHandlers() {
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) {
    const auto previous = std::signal(signal, [](int caught) {
      RemoveTemporaryFile();
      std::signal(caught, SIG_DFL);
      std::raise(caught);
    });
    if (previous == SIG_IGN) std::signal(signal, SIG_IGN);  // As under nohup.
  }
  std::signal(SIGXFSZ, SIG_IGN);
}

// Such as /dev/stdout.
bool IsStandardOutput(const struct stat& file) {
  struct stat output{};
  return ::fstat(STDOUT_FILENO, &output) == 0 && output.st_dev == file.st_dev &&
         output.st_ino == file.st_ino;
}

// The shell creates the file of a redirection under its umask, which usually lets every user read.
void RestrictOutputFileMode() {
  struct stat output{};
  if (::fstat(STDOUT_FILENO, &output) != 0 || !S_ISREG(output.st_mode)) return;
  // This fails for another user's file, as in `sudo -u USER larder dump - >FILE`.
  if (::fchmod(STDOUT_FILENO, output.st_mode & S_IRWXU) != 0 && (output.st_mode & S_IROTH) != 0) {
    PrintWarning("the output file is world-readable and its mode cannot be changed; run chmod 600");
  }
}

}  // namespace

DumpOutput::DumpOutput(const std::string& name) : name_(Escape(name)) {
  struct stat existing{};
  const bool exists = ::stat(name.c_str(), &existing) == 0;
  if (name == "-" || (exists && IsStandardOutput(existing))) {
    name_ = "the dump";
    RestrictOutputFileMode();
  } else if (!exists && errno != ENOENT) {
    ThrowWriteError();
  } else if (exists && !S_ISREG(existing.st_mode)) {
    RequireTrustedOwner(name);
    file_ = UniqueFd(::open(name.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file_) ThrowWriteError();
  } else {
    path_ = std::filesystem::weakly_canonical(std::filesystem::absolute(name));
    CreateTemporaryFile();
  }
  if (::isatty(fd()) == 1) {
    throw std::runtime_error("a dump is binary; name a file, or pipe it to another program");
  }
}

void DumpOutput::CreateTemporaryFile() {
  InstallCleanupHandlers();
  temporary_path_ = path_.parent_path() / "larder-dump.partial-XXXXXX";
  file_ = UniqueFd(::mkostemp(temporary_path_.data(), O_CLOEXEC));  // Its mode is 0600.
  if (!file_) ThrowWriteError();
  temporary_file_path = temporary_path_.c_str();
}

DumpOutput::~DumpOutput() { RemoveTemporaryFile(); }

void DumpOutput::ThrowWriteError() const { ThrowErrno("cannot write " + name_); }

void DumpOutput::Write(std::string_view bytes) {
  if (!WriteAll(fd(), bytes)) ThrowWriteError();
  bytes_written_ += bytes.size();
  if (!temporary_path_.empty() && bytes_written_ - writeback_offset_ >= kWritebackIntervalBytes) {
    ::sync_file_range(fd(), writeback_offset_, bytes_written_ - writeback_offset_,
                      SYNC_FILE_RANGE_WRITE);
    writeback_offset_ = bytes_written_;
  }
}

void DumpOutput::Commit() {
  if (temporary_path_.empty()) return;
  if (::fsync(fd()) != 0 || ::rename(temporary_path_.c_str(), path_.c_str()) != 0)
    ThrowWriteError();
  temporary_file_path = nullptr;
  // A directory that this user may write to but not read cannot be synced.
  const UniqueFd directory(::open(path_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory && ::fsync(directory.get()) != 0 && errno != EINVAL) ThrowWriteError();
}

}  // namespace larder::cli::dump
