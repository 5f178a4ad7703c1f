#pragma once

#include <string>
#include <vector>

#include "client/cli/dump/block.h"
#include "client/cli/global_options.h"
#include "client/operations/range_reader.h"

namespace larder::cli::dump {

// Copies entries from shared memory into blocks, without locking or updating access words. A key
// that is present for the whole scan is copied exactly once.
class EntryCollector {
 public:
  // Throws if it cannot connect.
  EntryCollector(const GlobalOptions& globals, std::string prefix);

  bool done() const { return cursor_.done() && large_keys_.empty(); }

  // Replaces the contents of `block` with the next entries, and returns their count. Each `history`
  // is a raw access word. Throws if the cache is destroyed during the scan.
  std::uint64_t FillBlock(Block& block);

 private:
  void CopyRange(const ReadContext& reader, Block& block);
  void CopyLargeEntry(const ReadContext& reader, std::string_view key, Block& block);
  void WriteRecord(char* out, const std::atomic<AccessWord>& word, const EntryHeader& header);

  Connection connection_;
  const SegmentMapping* mapping_;
  const std::string prefix_;
  ScanCursor cursor_;
  RangeReader range_reader_;
  std::vector<std::string> large_keys_;  // Scanned but not yet copied.
  std::int64_t block_time_ms_ = 0;       // In cache time.
  std::uint64_t entry_count_ = 0;
};

}  // namespace larder::cli::dump
