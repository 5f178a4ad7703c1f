#include "proto/net/event_loop.h"

#include <poll.h>

#include <algorithm>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/host_name_verification.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <deque>
#include <optional>

#include "proto/base/limits.h"
#include "proto/base/unix_socket.h"

namespace larder::net {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Protocol = asio::generic::stream_protocol;
using Tcp = asio::ip::tcp;
using Unix = asio::local::stream_protocol;

constexpr std::size_t kReceiveBufferBytes = 32 * kKiB;
constexpr std::size_t kMaxCopyBytes = 16 * kKiB;
constexpr std::chrono::milliseconds kAcceptRetryDelay(50);

void RunAfterDelay(asio::io_context& io, std::chrono::milliseconds delay,
                   std::move_only_function<void()> task) {
  const auto timer = std::make_shared<asio::steady_timer>(io, delay);
  timer->async_wait([timer, task = std::move(task)](error_code) mutable { task(); });
}

struct Acceptor {
  asio::io_context& io;
  Unix::acceptor listener;
  std::move_only_function<void(UniqueFd)> on_accepted;
};

void AcceptNextConnection(const std::shared_ptr<Acceptor>& acceptor) {
  acceptor->listener.async_accept([acceptor](error_code error, auto socket) {
    const auto accept_next = [acceptor] { AcceptNextConnection(acceptor); };
    // Without a free file descriptor, the connection stays in the listen backlog until the retry.
    if (error) return RunAfterDelay(acceptor->io, kAcceptRetryDelay, accept_next);
    acceptor->on_accepted(UniqueFd(socket.release()));
    accept_next();
  });
}

}  // namespace

// Shared by its Stream and its pending operations.
class Stream::Socket : public std::enable_shared_from_this<Socket> {
 public:
  Socket(asio::io_context& io, Receiver& receiver) : io_(io), socket_(io), receiver_(&receiver) {}

  void AdoptSocket(UniqueFd fd) {
    error_code error;
    socket_.assign(Protocol(AF_UNIX, 0), fd.get(), error);
    if (error) return PostError(error);
    fd.Release();
    StartTransfers();
  }

  void ConnectEndpoint(const Endpoint& endpoint) {
    if (!endpoint.socket_path.empty()) {
      UniqueFd fd = ConnectToSocket(endpoint.socket_path, SOCK_STREAM);
      return fd ? AdoptSocket(std::move(fd)) : PostError({errno, boost::system::system_category()});
    }
    endpoint_ = endpoint;
    resolver_.emplace(io_).async_resolve(
        endpoint.host, std::to_string(endpoint.port), Tcp::resolver::numeric_service,
        [this, self = shared_from_this()](error_code error, const auto& results) {
          if (!HandleResult(error)) return;
          for (const auto& entry : results) addresses_.emplace_back(entry.endpoint());
          std::ranges::rotate(addresses_,
                              addresses_.begin() + endpoint_.first_address_index % results.size());
          TryNextAddress();
        });
  }

 private:
  friend class Stream;

  void CloseSocket() {
    receiver_ = nullptr;
    error_code ignored;
    socket_.close(ignored);
    if (resolver_) resolver_->cancel();
  }

  // Closes the stream if `error` is set. Returns whether the stream is still open.
  bool HandleResult(error_code error) {
    Receiver* const receiver = receiver_;
    if (receiver == nullptr || !error) return receiver != nullptr;
    CloseSocket();
    receiver->OnClosed(DescribeError(error));
    return false;
  }

  void PostError(error_code error) {
    asio::post(io_, [self = shared_from_this(), error] { self->HandleResult(error); });
  }

  std::string DescribeError(error_code error) {
    if (error == asio::error::eof || error == asio::ssl::error::stream_truncated) {
      return "it closed the connection";
    }
    if (!tls_ || error.category() != asio::error::get_ssl_category()) return error.message();
    const long verify_result = ::SSL_get_verify_result(tls_->native_handle());
    if (verify_result == X509_V_OK) return "TLS: " + error.message();
    return std::string("its TLS certificate is not accepted: ") +
           ::X509_verify_cert_error_string(verify_result);
  }

  void TryNextAddress() {
    error_code ignored;
    socket_.close(ignored);
    socket_.async_connect(addresses_.front(), [this, self = shared_from_this()](error_code error) {
      peer_address_ = addresses_.front().address().to_string();
      addresses_.pop_front();
      if (error && receiver_ != nullptr && !addresses_.empty()) return TryNextAddress();
      addresses_.clear();
      if (!error) socket_.set_option(Tcp::no_delay(true), error);
      // After a graceful close the kernel keeps retransmitting, so a request could execute after
      // later ones that were sent on a new connection.
      if (!error) socket_.set_option(asio::socket_base::linger(true, 0), error);
      if (HandleResult(error)) endpoint_.tls != nullptr ? StartTlsHandshake() : StartTransfers();
    });
  }

  void StartTlsHandshake() {
    ::SSL_CTX_up_ref(endpoint_.tls.get());
    asio::ssl::context context(endpoint_.tls.get());
    tls_.emplace(socket_, context);
    const std::vector<std::string>& names = endpoint_.certificate_names;
    const auto hostname = std::ranges::find_if(names, [](const std::string& name) {
      error_code parse_error;
      asio::ip::make_address(name, parse_error);
      return parse_error.failed();
    });
    if (hostname != names.end()) SSL_set_tlsext_host_name(tls_->native_handle(), hostname->c_str());
    tls_->set_verify_callback([&names](bool preverified, asio::ssl::verify_context& chain) {
      const bool name_matches = std::ranges::any_of(names, [&](const std::string& name) {
        return asio::ssl::host_name_verification(name)(preverified, chain);
      });
      if (preverified && !name_matches) {
        ::X509_STORE_CTX_set_error(chain.native_handle(), X509_V_ERR_HOSTNAME_MISMATCH);
      }
      return name_matches;
    });
    tls_->async_handshake(asio::ssl::stream_base::client,
                          [this, self = shared_from_this()](error_code error) {
                            if (HandleResult(error)) StartTransfers();
                          });
  }

  void StartTransfers() {
    established_ = true;
    ReadBytes();
    WriteQueuedBytes();
  }

  // One handler type for reads and writes limits the instantiations of the TLS templates.
  using Handler = std::move_only_function<void(error_code, std::size_t)>;

  void ReadBytes() {
    Handler handler = [this, self = shared_from_this()](error_code error, std::size_t size) {
      if (!HandleResult(error)) return;
      receiver_->OnBytes({receive_buffer_.data(), size});
      if (receiver_ != nullptr) ReadBytes();
    };
    tls_ ? tls_->async_read_some(asio::buffer(receive_buffer_), std::move(handler))
         : socket_.async_read_some(asio::buffer(receive_buffer_), std::move(handler));
  }

  void ScheduleWrite(std::size_t size) {
    queued_bytes_ += size;
    if (std::exchange(write_pending_, true)) return;
    asio::post(io_, [self = shared_from_this()] { self->WriteQueuedBytes(); });
  }

  void EnqueueCoalescedBytes() {
    if (coalesced_bytes_.empty()) return;
    send_queue_.push_back(std::make_shared<const std::string>(std::exchange(coalesced_bytes_, {})));
  }

  void WriteQueuedBytes() {
    if (send_queue_.empty()) EnqueueCoalescedBytes();
    write_pending_ = !send_queue_.empty();
    if (!write_pending_ || receiver_ == nullptr) return;
    Handler handler = [this, self = shared_from_this()](error_code error, std::size_t size) {
      if (!HandleResult(error)) return;
      written_bytes_ += size;
      front_offset_ += size;
      if (front_offset_ == send_queue_.front()->size()) {
        send_queue_.pop_front();
        front_offset_ = 0;
      }
      WriteQueuedBytes();
    };
    const asio::const_buffer remaining = asio::buffer(*send_queue_.front()) + front_offset_;
    tls_ ? tls_->async_write_some(remaining, std::move(handler))
         : socket_.async_write_some(remaining, std::move(handler));
  }

  asio::io_context& io_;
  Protocol::socket socket_;
  Receiver* receiver_;  // Null once closed.
  Endpoint endpoint_;
  std::string peer_address_;
  bool established_ = false;
  std::optional<Tcp::resolver> resolver_;
  std::deque<Tcp::endpoint> addresses_;  // The current one and those not yet tried.
  std::optional<asio::ssl::stream<Protocol::socket&>> tls_;

  std::deque<std::shared_ptr<const std::string>> send_queue_;
  std::string coalesced_bytes_;  // Sent after send_queue_.
  std::size_t front_offset_ = 0;
  bool write_pending_ = true;  // A call of WriteQueuedBytes is pending.
  std::uint64_t queued_bytes_ = 0;
  std::uint64_t written_bytes_ = 0;
  std::array<char, kReceiveBufferBytes> receive_buffer_;
};

Stream::~Stream() {
  if (socket_) socket_->CloseSocket();
}

void Stream::SendBytes(std::string_view bytes) {
  socket_->coalesced_bytes_.append(bytes);
  socket_->ScheduleWrite(bytes.size());
}

void Stream::SendBytes(std::shared_ptr<const std::string> bytes) {
  if (bytes->size() <= kMaxCopyBytes) return SendBytes(*bytes);
  socket_->EnqueueCoalescedBytes();
  socket_->ScheduleWrite(socket_->send_queue_.emplace_back(std::move(bytes))->size());
}

std::uint64_t Stream::queued_bytes() const { return socket_->queued_bytes_; }
std::uint64_t Stream::written_bytes() const { return socket_->written_bytes_; }
bool Stream::was_established() const { return socket_->established_; }
const std::string& Stream::peer_address() const { return socket_->peer_address_; }

bool Stream::SkipAddress() {
  if (socket_->addresses_.size() < 2) return false;
  error_code ignored;
  socket_->socket_.cancel(ignored);
  return true;
}

bool Stream::IsPeerClosed() const {
  pollfd peer{socket_->socket_.native_handle(), POLLRDHUP};
  return ::poll(&peer, 1, 0) > 0;
}

struct EventLoop::Context {
  asio::io_context io{1};
};

EventLoop::EventLoop() : context_(std::make_unique<Context>()) {}
EventLoop::~EventLoop() = default;

bool EventLoop::RunOneHandler(std::chrono::milliseconds timeout) {
  context_->io.restart();
  return context_->io.run_one_for(timeout) != 0;
}

void EventLoop::RunUntilStopped() { context_->io.run(); }
void EventLoop::RequestStop() { context_->io.stop(); }
void EventLoop::PostTask(std::move_only_function<void()> task) {
  asio::post(context_->io, std::move(task));
}

void EventLoop::SchedulePeriodicTask(std::int64_t period_ms, std::move_only_function<void()> task) {
  auto run_and_reschedule = [this, period_ms, task = std::move(task)] mutable {
    task();
    SchedulePeriodicTask(period_ms, std::move(task));
  };
  RunAfterDelay(context_->io, std::chrono::milliseconds(period_ms), std::move(run_and_reschedule));
}

void EventLoop::AcceptConnections(UniqueFd listener,
                                  std::move_only_function<void(UniqueFd)> on_accepted) {
  Unix::acceptor acceptor(context_->io, Unix(), listener.Release());
  AcceptNextConnection(
      std::make_shared<Acceptor>(context_->io, std::move(acceptor), std::move(on_accepted)));
}

Stream EventLoop::ConnectStream(const Endpoint& endpoint, Stream::Receiver& receiver) {
  auto socket = std::make_shared<Stream::Socket>(context_->io, receiver);
  socket->ConnectEndpoint(endpoint);
  return Stream(std::move(socket));
}

Stream EventLoop::AdoptSocket(UniqueFd socket, Stream::Receiver& receiver) {
  auto adopted = std::make_shared<Stream::Socket>(context_->io, receiver);
  adopted->AdoptSocket(std::move(socket));
  return Stream(std::move(adopted));
}

}  // namespace larder::net
