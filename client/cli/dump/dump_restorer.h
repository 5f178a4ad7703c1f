#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

#include "client/cli/dump/block.h"
#include "client/cli/global_options.h"
#include "client/connection/connection.h"

namespace larder::cli::dump {

struct LoadCounts {
  std::uint64_t loaded = 0;
  std::uint64_t expired = 0;   // Since the dump.
  std::uint64_t existing = 0;  // Already present and not replaced.
  std::uint64_t rejected = 0;  // For example, out of memory.
  std::string first_error_message;
};

// Writes the entries of blocks that FileReader has validated. The daemon is the bottleneck, but a
// ring holds the replies to only one frame, so the loader uses several connections round-robin.
// Throws if write permission is denied, or if the daemon stops with a frame pending.
class DumpRestorer {
 public:
  DumpRestorer(const GlobalOptions& globals, std::uint64_t expected_entries);

  // Returns before the daemon has finished.
  void Load(const Block& block, bool only_if_absent);
  // Waits for all pending replies, after which counts() is final.
  void Finish();
  const LoadCounts& counts() const { return counts_; }

 private:
  struct PooledConnection {
    explicit PooledConnection(const GlobalOptions& globals)
        : connection(globals.dir(), {.timeout = globals.timeout}) {}

    Connection connection;
    std::uint32_t pending_count = 0;
  };

  // Returns an established connection whose ring is empty.
  PooledConnection& AcquireConnection();
  void CollectReplies(PooledConnection& pooled);
  // Sends the first entries of `payload`, and removes them from it.
  void SendFrame(PooledConnection& pooled, std::string_view& payload, std::int64_t age_ms);
  void SendLargeEntry(PooledConnection& pooled, const RequestHeader& request, std::string_view key,
                      std::string_view value);
  void RecordFailure(const Error& error);
  void RecordRejection(std::string_view reason);

  bool only_if_absent_ = false;  // For the block being sent.
  std::uint32_t remaining_entries_;
  std::deque<PooledConnection> pool_;
  std::size_t next_index_ = 0;
  LoadCounts counts_;
};

}  // namespace larder::cli::dump
