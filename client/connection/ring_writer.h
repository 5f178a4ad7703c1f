#pragma once

#include <cstdint>
#include <string_view>

#include "proto/base/waiting.h"
#include "proto/ipc/channel.h"

namespace larder {

// The producer side of a channel's ring. Not thread-safe.
class RingWriter {
 public:
  enum class WaitStatus { kDone, kTimedOut, kDisconnected };  // kTimedOut includes cancellation.

  RingWriter() = default;
  RingWriter(Channel& channel, int socket) : channel_(&channel), socket_(socket) {}

  // Waits for free space for a frame with `payload_bytes`, which is at most kMaxPayloadBytes.
  WaitStatus BeginFrame(std::uint32_t payload_bytes, std::int64_t deadline_ns);
  void AddRequest(const RequestHeader& header, std::string_view key, std::string_view value);
  void SendFrame();

  // Waits until the daemon has finished every frame. reply() then refers to the last frame.
  WaitStatus WaitForCompletion(std::int64_t deadline_ns) { return WaitForBacklog(0, deadline_ns); }
  const Reply& reply(std::uint32_t index) const { return channel_->replies[index]; }

  // Cancels the frames that the daemon has not started. Returns whether they include the last
  // frame.
  bool Cancel();

  // Reloads Channel::done, and returns the number of bytes sent but not finished.
  std::uint32_t LoadBacklog();
  // The end positions of the last frame sent, and of the last frame observed as finished.
  std::uint64_t sent() const { return sent_; }
  std::uint64_t finished() const { return sent_ - (static_cast<std::uint32_t>(sent_) - done_); }
  bool is_disconnected() const { return is_disconnected_; }
  Channel& channel() const { return *channel_; }

 private:
  WaitStatus WaitForBacklog(std::uint32_t bytes, std::int64_t deadline_ns);
  bool SpinForBacklog(std::uint32_t bytes);
  WaitStatus SleepForBacklog(std::uint32_t bytes, std::int64_t deadline_ns);
  bool IsPeerClosed() const;

  Channel* channel_ = nullptr;
  int socket_ = -1;
  std::uint64_t sent_ = 0;  // The position of the next frame.
  std::uint32_t done_ = 0;  // Channel::done when last loaded.
  std::uint32_t payload_bytes_ = 0;
  std::uint16_t request_count_ = 0;
  Yielder yielder_;
  int cpu_ = -1;
  bool is_disconnected_ = false;
};

}  // namespace larder
