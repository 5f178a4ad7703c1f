#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "proto/base/unique_fd.h"

namespace larder::cli::dump {

// The output of a dump. A regular file has mode 0600 and is renamed to `name` after fsync. "-", a
// pipe or a device is written directly. At most one may exist per process. Failures throw.
class DumpOutput {
 public:
  explicit DumpOutput(const std::string& name);
  // Removes the temporary file, as SIGINT, SIGTERM and SIGHUP do.
  ~DumpOutput();

  bool is_standard_output() const { return !file_; }
  std::uint64_t bytes_written() const { return bytes_written_; }

  void Write(std::string_view bytes);
  void Commit();

 private:
  int fd() const { return file_ ? file_.get() : STDOUT_FILENO; }
  [[noreturn]] void ThrowWriteError() const;
  void CreateTemporaryFile();

  std::string name_;  // For messages.
  std::filesystem::path path_;
  std::string temporary_path_;  // The path until Commit; empty for a stream.
  UniqueFd file_;
  std::uint64_t bytes_written_ = 0;
  std::uint64_t writeback_offset_ = 0;
};

}  // namespace larder::cli::dump
