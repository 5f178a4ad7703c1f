#pragma once

#include <cstdint>
#include <deque>
#include <expected>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/frontends/upstream/config.h"
#include "daemon/frontends/upstream/topology.h"
#include "proto/net/event_loop.h"
#include "proto/resp/reply_parser.h"

namespace larder::upstream {

// Encoded commands that are sent together.
class CommandPipeline {
 public:
  explicit CommandPipeline(const std::vector<std::string_view>& args) { Add(args); }
  CommandPipeline(std::initializer_list<std::string_view> args) { Add(args); }

  void Add(const std::vector<std::string_view>& args);

  const std::shared_ptr<std::string>& bytes() const { return bytes_; }
  std::size_t count() const { return count_; }

 private:
  std::shared_ptr<std::string> bytes_ = std::make_shared<std::string>();
  std::size_t count_ = 0;
};

struct Failure {
  std::string message;
  bool sent = false;  // The server may have run the commands, or may still run them.
};

enum class AccessMode : std::uint8_t { kRead, kWrite };

// A reply for each command.
using Replies = std::vector<resp::Value>;
using Outcome = std::expected<Replies, Failure>;

// The connection to one server, which reconnects until it is destroyed. Replies, invalidations and
// heartbeats share it, so they are handled in the order in which the server produced them.
//
// Writes use a second connection, because CLIENT PAUSE WRITE blocks every command that is queued
// behind a write. It opens at the first write, to the same IP address, and closes with this one.
class UpstreamConnection final : private net::Stream::Receiver {
 public:
  // These callbacks must not destroy the connection.
  class Observer {
   public:
    virtual std::int64_t NowMs() const = 0;
    virtual void OnInvalidated(std::string_view key) = 0;
    virtual void OnFlushed() = 0;
    // Every invalidation up to `sent_ms` has arrived. `view` is null outside cluster mode. Throws
    // std::runtime_error to reject the server and close the connection.
    virtual void OnHeartbeat(std::int64_t sent_ms, const ClusterView* view) = 0;
    // The server no longer tracks the keys that this connection read.
    virtual void OnDisconnected() = 0;

   protected:
    ~Observer() = default;
  };
  using Callback = std::move_only_function<void(Outcome) const>;

  UpstreamConnection(net::EventLoop& loop, const Config& config, const net::Endpoint& endpoint,
                     Observer& observer);

  // Calls `done` once, asynchronously. While is_failing(), the request fails without being sent.
  void Send(const CommandPipeline& commands, Callback done,
            AccessMode access_mode = AccessMode::kRead);
  // Sends a heartbeat now, unless one is pending.
  void RequestHeartbeat();
  // Takes effect at the next connection attempt.
  void SetCertificateNames(const std::vector<std::string>& names);
  // Call every GetTickIntervalMs. `fast_heartbeats` caps their interval at
  // kFastHeartbeatIntervalMs.
  void Tick(bool fast_heartbeats);
  static std::int64_t GetTickIntervalMs(const Config& config);

  bool is_up() const { return ready_ && !failing_; }
  bool is_failing() const { return failing_; }
  bool is_idle() const;
  // Why the connection is down or writes fail. Empty if there has been no error.
  const std::string& error_message() const {
    return is_up() && write_connection_ && write_connection_->failing_
               ? write_connection_->error_message_
               : error_message_;
  }
  const std::string& name() const { return name_; }

 private:
  struct QueuedRequest {
    CommandPipeline commands;
    Callback done;
    AccessMode access_mode;
  };
  struct PendingRequest {
    std::size_t command_count = 0;
    std::uint64_t end_offset = 0;  // The stream offset after its commands.
    std::int64_t sent_ms = 0;
    Callback done;             // Empty after it has been called with a timeout.
    bool is_internal = false;  // A handshake or heartbeat, which waits until the connection closes.
    Replies replies;
  };

  UpstreamConnection(net::EventLoop& loop, const Config& config, net::Endpoint endpoint,
                     Observer& observer, std::string name, bool tracking);

  void Connect();
  UpstreamConnection& GetWriteConnection();
  void OnHandshakeReplies(const Replies& replies);
  void SendHeartbeat();
  void OnHeartbeatReply(const resp::Value& reply);
  void OnClusterSlots(const resp::Value& reply);
  void OnCommandStats(const resp::Value& reply);
  void SendInternalRequest(const CommandPipeline& commands,
                           std::move_only_function<void(const Replies&) const> on_success);
  void WriteRequest(const CommandPipeline& commands, Callback done, bool is_internal);

  void OnBytes(std::string_view bytes) override;
  void OnClosed(const std::string& reason) override;
  void OnPush(const resp::Value& push);
  void OnReply(resp::Value reply);

  void CheckBacklog(std::int64_t now_ms);
  void CheckTimeout(std::int64_t now_ms);
  void ReportError(std::string_view cause);
  void ClearError();
  void Close(std::string_view cause);
  void FailRequests(const std::string& message);

  net::EventLoop& loop_;
  const Config& config_;
  net::Endpoint endpoint_;
  const std::string name_;
  Observer& observer_;
  const bool tracking_;  // If false, only Observer::NowMs is called.
  std::unique_ptr<UpstreamConnection> write_connection_;  // Null unless ready_.

  std::optional<net::Stream> stream_;
  resp::ReplyParser parser_;
  std::deque<PendingRequest> pending_;
  std::vector<QueuedRequest> queued_;  // Sent once ready_ is set.
  bool handshake_done_ = false;
  bool clustered_ = false;
  bool ready_ = false;    // Tracking is on, and a heartbeat has succeeded.
  bool failing_ = false;  // The server timed out or is backlogged, or the last connect failed.
  bool heartbeat_pending_ = false;
  std::string error_message_;

  std::optional<EndpointType> endpoint_type_;
  bool info_permitted_ = true;
  std::string swapdb_stats_;  // The line of INFO commandstats, empty before the first SWAPDB.

  std::int64_t heartbeat_sent_ms_ = 0;
  std::int64_t last_progress_ms_ = 0;
  std::optional<std::int64_t> backlog_since_ms_;
  std::uint64_t written_bytes_at_tick_ = 0;
  std::int64_t retry_at_ms_ = 0;
  std::int64_t retry_delay_ms_ = 0;
};

}  // namespace larder::upstream
