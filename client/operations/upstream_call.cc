#include "client/operations/upstream_call.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "client/connection/errors.h"
#include "client/connection/wait_control.h"

namespace larder {
namespace {

using Responses = std::vector<Result<UpstreamResponse>>;

constexpr std::int64_t kReconnectDelayNs = 2 * kNsPerMs;

template <typename Header>
std::string_view AsBytes(const Header& header) {
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

ErrorCode ToErrorCode(CallError error) {
  switch (error) {
    case CallError::kOutcomeUnknown:
      return ErrorCode::kOutcomeUnknown;
    case CallError::kWrongType:
      return ErrorCode::kWrongType;
    case CallError::kUnsupported:
      return ErrorCode::kUnsupported;
    case CallError::kDenied:
      return ErrorCode::kPermissionDenied;
    case CallError::kOutOfMemory:
      return ErrorCode::kOutOfMemory;
    case CallError::kNotMirrored:
      return ErrorCode::kUnavailable;
    case CallError::kNone:
    case CallError::kUpstream:
      break;
  }
  return ErrorCode::kUpstreamFailed;
}

// One call to upstream.sock and its responses.
class UpstreamCall {
 public:
  // Takes the longest prefix of `requests` that fits one call.
  UpstreamCall(Connection& connection, CallKind kind, std::span<const UpstreamRequest> requests)
      : connection_(connection), socket_(connection.upstream_sockets()), header_{kind} {
    send_buffer_.resize(sizeof header_);
    for (const UpstreamRequest& request : requests) {
      const std::uint64_t bytes = sizeof request.header + request.key.size() + request.value.size();
      const bool full =
          header_.request_count == kMaxCallRequests || header_.bytes + bytes > kMaxCallBytes;
      if (full && header_.request_count != 0) break;
      send_buffer_.append(AsBytes(request.header)).append(request.key);
      if (full) {
        large_value_ = request.value;
      } else {
        send_buffer_.append(request.value);
      }
      ++header_.request_count;
      header_.bytes += bytes;
    }
    AsBytes(header_).copy(send_buffer_.data(), sizeof header_);
  }

  // Appends one response per request. Fails if the remaining requests should not be sent.
  Result<void> Run(Responses& responses) {
    const std::size_t end = responses.size() + header_.request_count;
    const bool waits_for_daemon = is_write() && !connection_.daemon_optional();
    const std::int64_t deadline_ns =
        ReadClockNs() + (waits_for_daemon ? connection_.timeout_ns() : 0);
    // The daemon executes only complete calls, so an undelivered call is safe to resend.
    const auto should_resend = [this](WaitStatus status) {
      return status == WaitStatus::kDisconnected && !delivered_;
    };
    // A pooled socket may be connected to an earlier daemon.
    WaitStatus status =
        socket_.fd() >= 0 ? SendAndReceive(responses, end) : WaitStatus::kDisconnected;
    while (should_resend(status)) {
      const int error_number = socket_.Connect(connection_.dir()) ? ECONNRESET : errno;
      if (socket_.fd() >= 0) status = SendAndReceive(responses, end);
      if (!should_resend(status)) break;
      if (ReadClockNs() >= deadline_ns)
        return Fail(MakeConnectError(connection_.dir(), error_number));
      if (Result<void> slept = SleepBeforeReconnect(); !slept) return slept;
    }
    if (status == WaitStatus::kDone) {
      socket_.MarkIdle();
      return {};
    }
    if (is_write() && delivered_)
      responses.resize(end, Fail(MakeOutcomeUnknownError(connection_.dir())));
    if (status == WaitStatus::kTimedOut) return Fail(connection_.MakeWaitError());
    // Later writes wait for the next daemon.
    if (is_write()) return {};
    return Fail(MakeConnectError(connection_.dir(), ECONNRESET));
  }

 private:
  using WaitStatus = RingWriter::WaitStatus;

  bool is_write() const { return header_.kind == CallKind::kWrites; }

  Result<void> SleepBeforeReconnect() {
    // The next daemon may mirror other keys, or none.
    if (connection_.GetReadableMapping(); connection_.mirror_scope() == nullptr) {
      return Fail(MakeReplyError({.status = Status::kMirrored}));
    }
    if (!WaitControl::MaySleep()) return Fail(connection_.MakeWaitError());
    const timespec delay{0, std::min(kReconnectDelayNs, WaitControl::GetMaxSleepNs())};
    ::nanosleep(&delay, nullptr);
    return {};
  }

  WaitStatus SendAndReceive(Responses& responses, std::size_t end) {
    WaitStatus status = SendCall();
    delivered_ = status == WaitStatus::kDone;
    while (responses.size() < end && status == WaitStatus::kDone)
      status = ReceiveResponse(responses);
    return status;
  }

  WaitStatus SendCall() {
    for (std::string_view remaining : {std::string_view(send_buffer_), large_value_}) {
      while (!remaining.empty()) {
        const ssize_t size = ::send(socket_.fd(), remaining.data(), remaining.size(), MSG_NOSIGNAL);
        if (size < 0 && errno != EAGAIN) return WaitStatus::kDisconnected;
        if (size < 0 && !WaitForEvent(POLLOUT)) return WaitStatus::kTimedOut;
        remaining.remove_prefix(std::max<ssize_t>(size, 0));
      }
    }
    return WaitStatus::kDone;
  }

  WaitStatus ReceiveResponse(Responses& responses) {
    ResponseHeader header;
    WaitStatus status = ReceiveBytes({reinterpret_cast<char*>(&header), sizeof header});
    if (status != WaitStatus::kDone) return status;
    std::string bytes(header.size, '\0');
    if (status = ReceiveBytes(bytes); status != WaitStatus::kDone) return status;
    if (header.error != CallError::kNone) {
      responses.emplace_back(Fail({ToErrorCode(header.error), std::move(bytes)}));
    } else if (header.status != Status::kOk) {
      responses.emplace_back(Fail(MakeReplyError({.status = header.status})));
    } else {
      responses.emplace_back(UpstreamResponse{header.number, std::move(bytes)});
    }
    return status;
  }

  WaitStatus ReceiveBytes(std::span<char> destination) {
    while (true) {
      const std::size_t copied = unread_.copy(destination.data(), destination.size());
      unread_.remove_prefix(copied);
      destination = destination.subspan(copied);
      if (destination.empty()) return WaitStatus::kDone;
      if (!WaitForEvent(POLLIN)) return WaitStatus::kTimedOut;
      const bool is_unbuffered = destination.size() >= receive_buffer_.size();
      const std::span<char> buffer = is_unbuffered ? destination : receive_buffer_;
      const ssize_t size = ::recv(socket_.fd(), buffer.data(), buffer.size(), 0);
      // A unix socket is reset only if its peer closed with bytes unread.
      if (size < 0 && errno == ECONNRESET) delivered_ = false;
      if (size <= 0) return WaitStatus::kDisconnected;
      if (is_unbuffered) {
        destination = destination.subspan(size);
      } else {
        unread_ = {receive_buffer_.data(), static_cast<std::size_t>(size)};
      }
    }
  }

  // A delivered write cannot be cancelled reliably.
  bool MaySleep() const {
    return WaitControl::MaySleep() || (delivered_ && is_write() && WaitControl::TryResume());
  }

  // The timeout applies to each wait, so a call that makes progress never times out.
  bool WaitForEvent(short event) const {
    const std::int64_t deadline_ns = ReadClockNs() + connection_.timeout_ns();
    pollfd socket{socket_.fd(), event};
    for (std::int64_t remaining_ns = connection_.timeout_ns(); remaining_ns > 0 && MaySleep();
         remaining_ns = deadline_ns - ReadClockNs()) {
      const timespec timeout{0, std::min(remaining_ns, WaitControl::GetMaxSleepNs())};
      if (::ppoll(&socket, 1, &timeout, nullptr) > 0) return true;
    }
    return false;
  }

  Connection& connection_;
  UpstreamSocketPool::PooledSocket socket_;
  CallHeader header_;
  std::string send_buffer_;
  std::string_view large_value_;  // Sent after `send_buffer_`, without a copy.
  bool delivered_ = false;        // The daemon may have received the complete call.
  std::array<char, 4096> receive_buffer_;
  std::string_view unread_;
};

}  // namespace

UpstreamResponses CallUpstream(Connection& connection, CallKind kind,
                               std::span<const UpstreamRequest> requests) {
  Responses responses;
  responses.reserve(requests.size());
  while (responses.size() < requests.size()) {
    Result<void> result =
        UpstreamCall(connection, kind, requests.subspan(responses.size())).Run(responses);
    if (result) continue;
    responses.resize(requests.size(), Fail(result.error()));
    return {std::move(responses), std::move(result.error())};
  }
  return {std::move(responses)};
}

}  // namespace larder
