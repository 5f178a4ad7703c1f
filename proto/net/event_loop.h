// Sockets, TLS and timers on one thread. Only event_loop.cc includes Asio, which compiles slowly.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "proto/base/unique_fd.h"
#include "proto/net/tls.h"

namespace larder::net {

struct Endpoint {
  std::string socket_path;  // If empty, `host` and `port` apply.
  std::string host;
  std::uint16_t port = 0;
  std::size_t first_address_index = 0;  // Into the resolved addresses, modulo their count.
  TlsContext tls;                       // Null for plaintext.
  // The server's certificate must match one. The first that is not an IP address is sent as SNI.
  std::vector<std::string> certificate_names;
};

// A connection. Destroying it closes it, discards unsent bytes, and ends calls to its Receiver.
class Stream {
 public:
  // Called only by the running event loop. Either method may destroy the stream.
  class Receiver {
   public:
    virtual void OnBytes(std::string_view bytes) = 0;
    virtual void OnClosed(const std::string& reason) = 0;

   protected:
    ~Receiver() = default;
  };
  class Socket;

  explicit Stream(std::shared_ptr<Socket> socket) : socket_(std::move(socket)) {}
  Stream(Stream&&) noexcept = default;
  Stream& operator=(Stream&&) = delete;
  ~Stream();

  // Queues `bytes` until the connection is established. Calls from one handler are coalesced.
  void SendBytes(std::string_view bytes);
  // Does not copy a large string.
  void SendBytes(std::shared_ptr<const std::string> bytes);
  // Cancels a pending TCP connect in favour of the host's next address. False if there is none.
  bool SkipAddress();

  // Cumulative: bytes passed to SendBytes, and those of them written to the socket.
  std::uint64_t queued_bytes() const;
  std::uint64_t written_bytes() const;
  // Whether the connect and the TLS handshake have succeeded. Stays true after a close.
  bool was_established() const;
  // The server's IP address once established. Empty for a unix socket.
  const std::string& peer_address() const;
  // Polls the socket, so it can be true before OnClosed is called.
  bool IsPeerClosed() const;

 private:
  std::shared_ptr<Socket> socket_;
};

// RequestStop and PostTask are thread-safe. Call the rest on the loop's thread or before it runs.
class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  void RunUntilStopped();
  // False if no handler became ready within `timeout`.
  bool RunOneHandler(std::chrono::milliseconds timeout);
  void RequestStop();

  void PostTask(std::move_only_function<void()> task);
  // These two last until the loop is destroyed.
  void SchedulePeriodicTask(std::int64_t period_ms, std::move_only_function<void()> task);
  void AcceptConnections(UniqueFd listener, std::move_only_function<void(UniqueFd)> on_accepted);

  Stream ConnectStream(const Endpoint& endpoint, Stream::Receiver& receiver);
  // `socket` is a connected unix socket.
  Stream AdoptSocket(UniqueFd socket, Stream::Receiver& receiver);

 private:
  struct Context;
  std::unique_ptr<Context> context_;
};

}  // namespace larder::net
