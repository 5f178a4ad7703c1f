#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "daemon/store/store.h"
#include "proto/ipc/channel.h"

namespace larder {

// The state of one connection that persists between its frames.
struct SenderState {
  std::uint64_t id = 0;
  ChunkedWrite chunked_write;
};

// One frame of requests, in private memory. Headers and keys are copied before validation. A value
// needs no validation, so it is copied once, directly from the ring into its entry.
class Frame {
 public:
  // Requests for the `mirrored` keys are rejected.
  explicit Frame(const MirrorScope& mirrored = {}) : mirrored_(mirrored) {}

  // False unless `payload` holds `count` well-formed requests. It may change concurrently.
  bool Decode(std::span<const char> payload, std::uint32_t count);

  void Clear();

  // Whether its sender does not wait for the reply.
  bool is_posted() const {
    return request_count_ != 0 && (requests_[0].header.flags & kPosted) != 0;
  }

  // Executes the requests, and stores a reply for each.
  void Apply(Store& store, SenderState& sender, std::span<Reply, kMaxFrameRequests> replies);

  // Excludes the intermediate steps of multi-request writes.
  std::uint32_t write_count() const { return write_count_; }
  bool has_rejected_posted_write() const { return has_rejected_posted_write_; }

 private:
  struct Request {
    RequestHeader header;
    Key key;
    std::string_view value;
    WriteOptions options;  // Its deadline is set once the store is locked.
  };

  static Reply ApplyRequest(Store& store, SenderState& sender, Request& request);

  std::array<Request, kMaxFrameRequests> requests_;
  std::uint32_t request_count_ = 0;
  std::uint32_t write_count_ = 0;
  bool has_rejected_posted_write_ = false;
  const MirrorScope mirrored_;
  std::array<char, kMaxPayloadBytes> keys_;
};

}  // namespace larder
