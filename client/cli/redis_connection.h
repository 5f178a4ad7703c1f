#pragma once

#include <chrono>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "proto/net/event_loop.h"
#include "proto/resp/reply_parser.h"
#include "proto/resp/url.h"

namespace larder::cli {

// A pipelined connection to a Redis server. A failure, or no data for `timeout`, throws a
// std::runtime_error that omits the credentials.
class RedisConnection final : private net::Stream::Receiver {
 public:
  using Arguments = std::initializer_list<std::string_view>;

  // Connects, authenticates and selects the database. `tls_files` requires a rediss:// URL.
  RedisConnection(const resp::Url& url, std::chrono::milliseconds timeout,
                  const net::TlsFiles& tls_files);

  void QueueRequest(Arguments arguments);
  // Sends the queued requests, and returns the next reply, which may be an error.
  resp::Value ReceiveReply();
  // Sends one request and returns its reply. Throws on an error reply.
  resp::Value SendRequest(Arguments arguments);

 private:
  void OnBytes(std::string_view bytes) override { parser_.Feed(bytes); }
  void OnClosed(const std::string& reason) override { close_reason_ = reason; }
  [[noreturn]] void ThrowConnectionError(std::string_view reason) const;

  const std::string address_;
  const std::chrono::milliseconds timeout_;
  const bool uses_tls_;
  resp::ReplyParser parser_;
  std::optional<std::string> close_reason_;
  net::EventLoop loop_;
  net::Stream stream_;
};

}  // namespace larder::cli
