#include "client/connection/ring_writer.h"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "client/connection/wait_control.h"
#include "proto/base/fault_point.h"

namespace larder {
namespace {

// Long enough for a sleeping daemon to wake and respond.
constexpr std::int64_t kSpinNs = 60 * kNsPerUs;
constexpr int kSpinsPerYield = 128;

std::uint32_t ComputeFrameBytes(std::uint32_t payload_bytes) {
  return RoundUp(sizeof(FrameHeader) + payload_bytes, kCacheLine);
}

}  // namespace

RingWriter::WaitStatus RingWriter::BeginFrame(std::uint32_t payload_bytes,
                                              std::int64_t deadline_ns) {
  payload_bytes_ = 0;
  request_count_ = 0;
  // Reserves one more cache line for the next frame's header.
  const std::uint32_t max_backlog = kRingBytes - ComputeFrameBytes(payload_bytes) - kCacheLine;
  if (static_cast<std::uint32_t>(sent_) - done_ <= max_backlog) return WaitStatus::kDone;
  return WaitForBacklog(max_backlog, deadline_ns);
}

void RingWriter::AddRequest(const RequestHeader& header, std::string_view key,
                            std::string_view value) {
  char* out = channel_->GetPayload(sent_) + payload_bytes_;
  std::memcpy(out, &header, sizeof header);
  key.copy(out + sizeof header, key.size());
  value.copy(out + sizeof header + key.size(), value.size());
  payload_bytes_ += ComputeRequestBytes(key.size(), value.size());
  ++request_count_;
}

void RingWriter::SendFrame() {
  const std::uint32_t bytes = ComputeFrameBytes(payload_bytes_);
  FrameHeader& frame = channel_->GetFrame(sent_);
  sent_ += bytes;
  cpu_ = ::sched_getcpu();
  channel_->GetFrame(sent_).bytes.store(0, std::memory_order_relaxed);
  frame.request_count.store(request_count_, std::memory_order_relaxed);
  frame.client_cpu.store(static_cast<std::int16_t>(cpu_), std::memory_order_relaxed);
  HitFaultPoint("send.filled");
  frame.bytes.store(bytes, std::memory_order_release);
  HitFaultPoint("send.published");

  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (channel_->daemon_listening.load(std::memory_order_relaxed) != 0) return;
  const char wake_byte = 0;
  is_disconnected_ =
      ::send(socket_, &wake_byte, 1, MSG_NOSIGNAL) < 0 && errno != EAGAIN && IsPeerClosed();
}

bool RingWriter::Cancel() {
  channel_->cancelled_position.store(sent_, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return channel_->started_position.load(std::memory_order_relaxed) < sent_;
}

std::uint32_t RingWriter::LoadBacklog() {
  done_ = channel_->completed_position.load(std::memory_order_acquire);
  return static_cast<std::uint32_t>(sent_) - done_;
}

RingWriter::WaitStatus RingWriter::WaitForBacklog(std::uint32_t bytes, std::int64_t deadline_ns) {
  if (!is_disconnected_ && SpinForBacklog(bytes)) return WaitStatus::kDone;
  channel_->client_sleeping.store(1, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  const WaitStatus outcome = SleepForBacklog(bytes, deadline_ns);
  channel_->client_sleeping.store(0, std::memory_order_relaxed);
  return outcome;
}

bool RingWriter::SpinForBacklog(std::uint32_t bytes) {
  std::int64_t spin_deadline_ns = 0;
  while (true) {
    const bool same_cpu = channel_->daemon_cpu.load(std::memory_order_relaxed) == cpu_;
    for (int spin = 0; spin < kSpinsPerYield && !same_cpu; ++spin) {
      if (LoadBacklog() <= bytes) return true;
      CpuRelax();
    }
    std::int64_t now_ns = ReadClockNs();
    if (spin_deadline_ns == 0) spin_deadline_ns = now_ns + kSpinNs;
    if (now_ns >= spin_deadline_ns || (!yielder_.Yield(now_ns) && same_cpu)) return false;
    if (LoadBacklog() <= bytes) return true;
    cpu_ = ::sched_getcpu();
  }
}

RingWriter::WaitStatus RingWriter::SleepForBacklog(std::uint32_t bytes, std::int64_t deadline_ns) {
  // If this process was paused past `deadline_ns`, still allow the daemon one sleep interval.
  deadline_ns = std::max(deadline_ns, ReadClockNs() + WaitControl::kMaxSleepNs);
  while (LoadBacklog() > bytes) {
    if (is_disconnected_) return WaitStatus::kDisconnected;
    const std::int64_t remaining_ns = deadline_ns - ReadClockNs();
    if (remaining_ns <= 0 || !WaitControl::MaySleep()) return WaitStatus::kTimedOut;
    FutexWait(channel_->completed_position, done_,
              std::min(remaining_ns, WaitControl::GetMaxSleepNs()));
    is_disconnected_ = LoadBacklog() > bytes && IsPeerClosed();
  }
  return WaitStatus::kDone;
}

bool RingWriter::IsPeerClosed() const {
  pollfd socket{socket_, POLLRDHUP};
  return ::poll(&socket, 1, 0) > 0;
}

}  // namespace larder
