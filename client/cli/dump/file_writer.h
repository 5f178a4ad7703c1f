#pragma once

#include <cstdint>
#include <future>
#include <utility>

#include "client/cli/dump/block.h"
#include "client/cli/dump/dump_output.h"
#include "client/cli/dump/format.h"

namespace larder::cli::dump {

// Frames blocks and writes them, each in the background while the caller fills the next.
class FileWriter {
 public:
  FileWriter(DumpOutput& destination, std::uint64_t expected_entries) : destination_(destination) {
    FileHeader header{
        .version = kVersion, .time_ms = GetWallClockMs(), .expected_entries = expected_entries};
    kMagic.copy(header.magic.data(), kMagic.size());
    previous_checksum_ = header.checksum = ComputeChecksum(header, 0);
    destination_.Write(AsBytes(header));
  }

  // Takes the payload by swapping `block` with a buffer that the caller can reuse.
  void AddBlock(Block& block) {
    if (block.size() == 0) return;  // An empty block terminates the file.
    if (pending_write_.valid()) pending_write_.get();
    std::swap(block, pending_block_);
    pending_write_ = std::async(std::launch::async, [this] { WriteBlock(pending_block_); });
  }

  void Finish() {
    if (pending_write_.valid()) pending_write_.get();
    Block end;
    end.time_ms = GetWallClockMs();
    WriteBlock(end);
    destination_.Commit();
  }

 private:
  void WriteBlock(const Block& block) {
    BlockHeader header{block.size(), block.time_ms, HashBytes(block.payload(), 0)};
    previous_checksum_ = header.checksum = ComputeChecksum(header, previous_checksum_);
    destination_.Write(AsBytes(header));
    destination_.Write(block.payload());
  }

  DumpOutput& destination_;
  std::uint64_t previous_checksum_;
  Block pending_block_;
  std::future<void> pending_write_;  // Last, because its destructor waits for the write.
};

}  // namespace larder::cli::dump
