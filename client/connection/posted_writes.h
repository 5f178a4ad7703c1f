#pragma once

#include <larder/write.h>

#include <cstdint>
#include <filesystem>

#include "client/connection/ring_writer.h"

namespace larder {

// Tracks asynchronous writes, one frame each, and their failures.
//
// A frame is the only record of its write, so its result must be recorded before the ring is
// overwritten or replaced. Synchronous writes are sent only while no posted write is pending.
class PostedWrites {
 public:
  bool has_pending() const { return begin_ != end_; }

  // Registers the ring's last frame, at position `start`, as a posted write.
  void AddFrame(const RingWriter& ring, std::uint64_t start) {
    if (!has_pending()) begin_ = start;
    end_ = ring.sent();
  }
  // Records the results of the frames that `ring` has observed as finished.
  void RecordResults(const RingWriter& ring);
  // Records a result for every frame. Those not yet started are cancelled, and fail with `reason`.
  void CancelPending(RingWriter& ring, const std::filesystem::path& dir, const Error& reason);
  // Call when the ring is replaced.
  void ResetPositions() { begin_ = end_ = recorded_rejection_count_ = 0; }

  FlushReport TakeReport() { return std::exchange(report_, {}); }

 private:
  // Reports the oldest frame's write as failed.
  void RecordFailure(const RingWriter& ring, const Error& error);

  std::uint64_t begin_ = 0;
  std::uint64_t end_ = 0;
  std::uint32_t recorded_rejection_count_ = 0;
  FlushReport report_;
};

}  // namespace larder
