#include "daemon/frontends/resp/connection.h"

#include <poll.h>

#include <boost/asio/post.hpp>

#include "daemon/frontends/resp/private_heap.h"
#include "daemon/log/log.h"
#include "proto/base/clock.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder::resp {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Outcome = Dispatcher::Outcome;

// A blocked session still receives this much: many clients send a whole pipeline before reading.
constexpr std::size_t kMaxBacklogBytes = 64 * kMiB;
constexpr std::chrono::seconds kStallTimeout(10);

// The writes that a client sent before it disconnected are still served for this long.
constexpr std::int64_t kDisconnectedTimeoutNs = 10 * kNsPerSecond;
// On TCP a close looks like a half-close until a reply is sent. A read may run this long after one.
constexpr std::int64_t kHalfCloseTimeoutNs = 2 * kNsPerSecond;

// The delay lets a stream of large requests reuse its pages.
constexpr std::uint64_t kPurgeThresholdBytes = 8 * kMiB;
constexpr std::chrono::milliseconds kPurgeDelay(500);

// Shared by unauthenticated clients, so that they cannot exhaust the budget of the others.
constexpr std::uint64_t kUnauthenticatedBudgetBytes = 8 * kMiB;

// Fairness limits for one connection in one iteration of the event loop.
constexpr int kBatchesPerRound = 16;
constexpr std::int64_t kMaxRoundNs = 10 * kNsPerMs;
constexpr std::size_t kMaxSentBytesPerRound = kMiB;

// Once the input reaches this size, the buffer is reserved for the whole request.
constexpr std::size_t kReserveThresholdBytes = kMiB;

// Whether requests must wait until the client reads replies. The output limit grows with the
// backlog, since the replies to a pipeline of writes are much smaller than its requests.
bool IsBlocked(const Session& session) {
  return session.output.size() >=
         std::clamp<std::size_t>(session.input.size() / 4, kMiB, kMaxBacklogBytes / 4);
}

}  // namespace

void ServerContext::EnforceBudgets() {
  CloseLargestConnections(&BufferUsage::unauthenticated_bytes, kUnauthenticatedBudgetBytes,
                          "unauthenticated clients");
  if (buffer_usage.total_bytes <= ComputeBufferBudget(0)) return;
  const std::uint64_t budget = ComputeBufferBudget(registry.context().engine.maxmemory());
  CloseLargestConnections(&BufferUsage::total_bytes, budget, "clients");
}

void ServerContext::CloseLargestConnections(std::uint64_t BufferUsage::* field,
                                            std::uint64_t budget, std::string_view group) {
  while (buffer_usage.*field > budget) {
    const std::shared_ptr<Connection> largest =
        std::ranges::max_element(connections, {}, [field](const auto& entry) {
          return entry.second->buffer_usage().*field;
        })->second;
    // EnforceBudgets runs again when the worker finishes.
    if (largest->is_on_worker()) return;
    LogWarning(
        "disconnected {}: it buffered {} of requests and replies, the most when {} exceeded the "
        "limit of {}; send less at a time, and read the replies",
        largest->session().Describe(), FormatSize(largest->buffer_usage().*field), group,
        FormatSize(budget));
    largest->CloseOverBudget(budget);
  }
}

void ServerContext::SchedulePurge() {
  peak_buffered_bytes_ = std::max(peak_buffered_bytes_, buffer_usage.total_bytes);
  if (peak_buffered_bytes_ - buffer_usage.total_bytes < kPurgeThresholdBytes) return;
  if (std::exchange(purge_scheduled_, true)) return;
  purge_timer_.expires_after(kPurgeDelay);
  purge_timer_.async_wait([this](error_code cancelled) {
    if (cancelled) return;
    purge_scheduled_ = false;
    peak_buffered_bytes_ = buffer_usage.total_bytes;
    PurgePrivateHeap();
  });
}

void Connection::Start() {
  session_.poll_disconnected = [this] { return PollDisconnected(); };
  loop_.registry.Add(session_);
  is_registered_ = true;
  loop_.connections[session_.info.id] = shared_from_this();
  ProcessPendingWork();
}

void Connection::Close() {
  if (!socket_.is_open()) return;
  error_code ignored;
  ignored = socket_.close(ignored);
  stall_timer_.cancel();
  SetBufferUsage(0);
  UnregisterSession();
  loop_.connections.erase(session_.info.id);
}

void Connection::UnregisterSession() {
  if (!std::exchange(is_registered_, false)) return;
  loop_.registry.Remove(session_);
  session_.transaction.reset();
  session_.input.Consume(session_.input.size());
}

void Connection::CloseOverBudget(std::uint64_t budget) {
  // The error would follow the pending replies, so it is not sent if they dominate the usage.
  if (session_.quitting || session_.output.retained_bytes() > buffer_usage_.total_bytes / 2)
    return Close();
  session_.QuitWithError(
      FormatText("ERR clients' buffers exceed the limit of {}, and this connection buffers "
                 "the most; send less at a time",
                 FormatSize(budget)));
  DrainAndClose();
}

// Closing a socket with unread input resets the connection, and the client loses the last replies.
// So input is discarded until the client closes its side, or for kStallTimeout.
void Connection::DrainAndClose() {
  UnregisterSession();
  const bool replies_sent = session_.output.empty();
  if (replies_sent && (input_ended_ || session_.disconnected_ns)) return Close();
  SetBufferUsage(session_.buffered_bytes());
  if (replies_sent) {
    error_code ignored;
    ignored = socket_.shutdown(Socket::shutdown_send, ignored);
  } else {
    WaitForSocket(Socket::wait_write, awaiting_writable_);
  }
  if (!input_ended_) WaitForSocket(Socket::wait_read, awaiting_readable_);
  UpdateStallTimer(replies_sent || discarded_input_);
}

void Connection::SetBufferUsage(std::uint64_t bytes) {
  const BufferUsage previous =
      std::exchange(buffer_usage_, {bytes, session_.needs_password() ? bytes : 0});
  loop_.buffer_usage.total_bytes += buffer_usage_.total_bytes - previous.total_bytes;
  loop_.buffer_usage.unauthenticated_bytes +=
      buffer_usage_.unauthenticated_bytes - previous.unauthenticated_bytes;
  loop_.SchedulePurge();
}

// An exception, such as std::bad_alloc, closes only this connection.
void Connection::RunGuarded(const auto& work) {
  try {
    work();
  } catch (const std::exception& error) {
    LogError("disconnected {}: {}", session_.Describe(), error.what());
    session_.output.Consume(session_.output.size());
    session_.quitting = true;
  }
}

void Connection::ProcessPendingWork() {
  if (!socket_.is_open() || is_on_worker_) return;
  RunGuarded([this] { ServeRequests(); });
  SendOutput();
  const bool has_work = dispatch_state_ != Outcome::kNeedsInput;
  if (!has_work && input_ended_ && session_.output.empty()) return Close();
  if (session_.disconnected_ns &&
      ReadClockNs() > *session_.disconnected_ns + kDisconnectedTimeoutNs) {
    LogWarning("dropped the remaining requests of {}, {} s after it disconnected",
               session_.Describe(), kDisconnectedTimeoutNs / kNsPerSecond);
    return Close();
  }

  session_.quitting ? DrainAndClose() : SetBufferUsage(session_.buffered_bytes());
  loop_.EnforceBudgets();
  if (!socket_.is_open() || session_.quitting) return;

  if (!session_.output.empty()) WaitForSocket(Socket::wait_write, awaiting_writable_);
  const bool blocked = IsBlocked(session_);
  const bool backlog_full = has_work && blocked && session_.input.size() >= kMaxBacklogBytes;
  UpdateStallTimer(backlog_full);
  if (!has_work || blocked) {
    if (!input_ended_ && !backlog_full) WaitForSocket(Socket::wait_read, awaiting_readable_);
  } else if (dispatch_state_ == Outcome::kNeedsWorker) {
    ServeOnWorker();
  } else if (!std::exchange(work_posted_, true)) {
    asio::post(loop_.io, [self = shared_from_this()] {
      self->work_posted_ = false;
      self->ProcessPendingWork();
    });
  }
}

void Connection::WaitForSocket(Socket::wait_type event, bool& waiting) {
  if (std::exchange(waiting, true)) return;
  socket_.async_wait(event, [this, self = shared_from_this(), event, &waiting](error_code) {
    waiting = false;
    if (!socket_.is_open() || is_on_worker_) return;
    if (event == Socket::wait_read) RunGuarded([this] { ReceiveInput(); });
    ProcessPendingWork();
  });
}

void Connection::ReceiveInput() {
  error_code error;
  const std::size_t size = socket_.read_some(asio::buffer(loop_.receive_buffer), error);
  if (error) {
    input_ended_ = error != asio::error::would_block;
    return;
  }
  if (!session_.quitting && session_.input.size() >= kReserveThresholdBytes) ReserveInput();
  if (session_.quitting) {
    discarded_input_ = true;
    return;
  }
  session_.input.GetAppendBuffer().append(loop_.receive_buffer.data(), size);
  if (dispatch_state_ == Outcome::kNeedsInput) dispatch_state_ = Outcome::kHasMore;
}

// Geometric growth would copy a large value repeatedly on the event loop thread.
void Connection::ReserveInput() {
  std::string& input = session_.input.GetAppendBuffer();
  const std::size_t request_size = session_.parser.expected_size();
  const std::size_t missing_size = request_size - std::min(request_size, session_.input.size());
  if (input.capacity() >= input.size() + missing_size) return;
  const std::uint64_t budget = ComputeBufferBudget(loop_.registry.context().engine.maxmemory());
  if (request_size <= budget) {
    return input.reserve(input.size() + missing_size + 2 * loop_.receive_buffer.size());
  }
  session_.QuitWithError(
      FormatText("ERR the request has at least {}, and the limit for clients' buffers is {}; "
                 "send less at a time, or raise maxmemory",
                 FormatSize(request_size), FormatSize(budget)));
}

// Runs on the thread that serves the session. The socket stays open while is_on_worker().
bool Connection::PollDisconnected() {
  pollfd polled{.fd = socket_.native_handle(), .events = POLLRDHUP};
  if (::poll(&polled, 1, 0) <= 0) return false;
  if ((polled.revents & (POLLHUP | POLLERR)) != 0) {
    if (!session_.disconnected_ns) session_.disconnected_ns = ReadClockNs();
    return true;
  }
  if (!session_.is_tcp) return false;
  if (!half_close_seen_ns_) half_close_seen_ns_ = ReadClockNs();
  return ReadClockNs() > *half_close_seen_ns_ + kHalfCloseTimeoutNs;
}

void Connection::ServeRequests() {
  std::int64_t round_deadline_ns = 0;
  for (int i = 0; i < kBatchesPerRound && dispatch_state_ == Outcome::kHasMore &&
                  !session_.quitting && !IsBlocked(session_);
       ++i) {
    // A round of one batch, the usual case, reads no clock.
    if (i == 1) round_deadline_ns = ReadClockNs() + kMaxRoundNs;
    if (i > 1 && ReadClockNs() > round_deadline_ns) break;
    dispatch_state_ = loop_.dispatcher.ServeBatch(session_);
  }
}

void Connection::ServeOnWorker() {
  is_on_worker_ = true;
  half_close_seen_ns_.reset();
  asio::post(loop_.workers, [this, self = shared_from_this()]() mutable {
    RunGuarded([this] {
      dispatch_state_ =
          Dispatcher(loop_.registry, Call::ExecutionMode::kYielding).ServeBatch(session_);
    });
    asio::post(loop_.io, [this, self = std::move(self)] {
      is_on_worker_ = false;
      ProcessPendingWork();
    });
  });
}

void Connection::SendOutput() {
  if (session_.output.empty()) return;
  error_code error;
  const std::size_t size =
      socket_.write_some(asio::buffer(session_.output.view(), kMaxSentBytesPerRound), error);
  if (error == asio::error::would_block) return;
  if (error && !session_.disconnected_ns) session_.disconnected_ns = ReadClockNs();
  session_.output.Consume(error ? session_.output.size() : size);
  UpdateStallTimer(false);
}

void Connection::UpdateStallTimer(bool stalled) {
  if (stalled == std::exchange(stalled_, stalled)) return;
  stall_timer_.expires_after(kStallTimeout);
  if (!stalled) return;
  stall_timer_.async_wait([this, self = shared_from_this()](error_code cancelled) {
    if (cancelled || !stalled_ || !socket_.is_open()) return;
    if (session_.quitting) return Close();
    LogWarning("disconnected {}: it sent {} of requests and reads no replies; shorten its pipeline",
               session_.Describe(), FormatSize(session_.input.size()));
    Close();
  });
}

}  // namespace larder::resp
