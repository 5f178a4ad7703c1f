#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "client/cli/dump/block.h"
#include "client/cli/dump/format.h"
#include "proto/base/unique_fd.h"

namespace larder::cli::dump {

// Reads a dump from a file, or from standard input for "-". The input is untrusted, so memory is
// allocated only for bytes already read. Invalid input throws, with the cause and the offset.
class FileReader {
 public:
  explicit FileReader(const std::string& name);

  const FileHeader& header() const { return header_; }

  // Reads the next block, validates its checksums and entries, and returns the entry count. Returns
  // 0 for the terminating block.
  std::uint64_t ReadBlock(Block& block);

 private:
  // Returns fewer than `size` bytes only at the end of the input.
  std::size_t ReadUpTo(void* buffer, std::size_t size);
  void ReadExactly(void* buffer, std::size_t size);
  void ReadHeader();
  std::uint64_t CountEntries(std::string_view payload) const;
  [[noreturn]] void ThrowCorrupted(std::string_view cause) const;
  [[noreturn]] void ThrowTruncated() const;

  std::string name_;  // For messages.
  UniqueFd file_;
  FileHeader header_{};
  std::uint64_t previous_checksum_ = 0;
  std::uint64_t position_ = 0;
  std::uint64_t block_start_ = 0;
};

}  // namespace larder::cli::dump
