#include "daemon/frontends/upstream/upstream_connection.h"

#include <algorithm>

#include "daemon/config/error.h"
#include "daemon/log/log.h"
#include "proto/resp/writer.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder::upstream {
namespace {

using resp::Type;

constexpr std::int64_t kHeartbeatsPerMaxStale = 4;
constexpr std::int64_t kFastHeartbeatIntervalMs = 500;
constexpr std::int64_t kMaxTickIntervalMs = 50;
constexpr std::int64_t kMaxRetryDelayMs = 500;

using UnsupportedServerError = std::runtime_error;

std::string FormatEndpoint(const net::Endpoint& endpoint) {
  return resp::Url{endpoint.socket_path, endpoint.host, endpoint.port}.FormatAddress();
}

void RequireSuccess(const resp::Value& reply) {
  if (reply.type != Type::kError) return;
  const std::string_view error = reply.text;
  if (error.starts_with("WRONGPASS") || error.starts_with("NOAUTH")) {
    throw UnsupportedServerError(
        "it rejected the credentials; check upstream-user and upstream-password-file");
  }
  // These errors quote the command's arguments, including the password, so they are not logged.
  if (error.starts_with("NOPROTO") || error.starts_with("ERR unknown command")) {
    throw UnsupportedServerError(
        "it lacks RESP3 or client tracking; use Redis 6.2 or later, or Valkey");
  }
  throw UnsupportedServerError(
      FormatText("it responded {}{}", QuoteBytes(error.substr(0, kMaxQuotedBytes)),
                 error.starts_with("NOPERM") ? "; extend the user's ACL" : ""));
}

// The ACL denies the command, or rename-command has removed it.
bool IsCommandUnavailable(const resp::Value& reply) {
  return reply.type == Type::kError &&
         (reply.text.starts_with("NOPERM") || reply.text.starts_with("ERR unknown command"));
}

std::string_view FindMapField(const resp::Value& map, std::string_view name) {
  for (std::size_t i = 0; i + 1 < map.elements.size(); i += 2) {
    if (map.elements[i].text == name) return map.elements[i + 1].text;
  }
  return {};
}

}  // namespace

void CommandPipeline::Add(const std::vector<std::string_view>& args) {
  resp::Writer(*bytes_).WriteRequest(args);
  ++count_;
}

UpstreamConnection::UpstreamConnection(net::EventLoop& loop, const Config& config,
                                       const net::Endpoint& endpoint, Observer& observer)
    : UpstreamConnection(loop, config, endpoint, observer, FormatEndpoint(endpoint), true) {}

UpstreamConnection::UpstreamConnection(net::EventLoop& loop, const Config& config,
                                       net::Endpoint endpoint, Observer& observer, std::string name,
                                       bool tracking)
    : loop_(loop),
      config_(config),
      endpoint_(std::move(endpoint)),
      name_(std::move(name)),
      observer_(observer),
      tracking_(tracking) {
  Connect();
}

UpstreamConnection& UpstreamConnection::GetWriteConnection() {
  if (!write_connection_) {
    // Resolving the host again could select another server, whose writes this one would not report.
    net::Endpoint endpoint = endpoint_;
    endpoint.host = stream_->peer_address();
    write_connection_.reset(new UpstreamConnection(loop_, config_, std::move(endpoint), observer_,
                                                   name_ + " (write connection)", false));
  }
  return *write_connection_;
}

void UpstreamConnection::SetCertificateNames(const std::vector<std::string>& names) {
  endpoint_.certificate_names = names;
  if (write_connection_) write_connection_->endpoint_.certificate_names = names;
}

bool UpstreamConnection::is_idle() const {
  const auto has_no_requests = [](const UpstreamConnection& connection) {
    return connection.queued_.empty() &&
           std::ranges::all_of(connection.pending_, &PendingRequest::is_internal);
  };
  return has_no_requests(*this) && (!write_connection_ || has_no_requests(*write_connection_));
}

std::int64_t UpstreamConnection::GetTickIntervalMs(const Config& config) {
  return std::min({kMaxTickIntervalMs, config.max_stale_ms / 10, config.timeout_ms / 4});
}

void UpstreamConnection::Connect() {
  std::string password;
  try {
    password = config_.ReadPassword();
  } catch (const ConfigError& error) {
    return Close(error.what());
  }
  std::vector<std::string_view> hello = {"HELLO", "3", "SETNAME", "larder"};
  if (!password.empty()) {
    const std::string_view user = config_.user;
    hello.insert(hello.end(), {"AUTH", user.empty() ? "default" : user, password});
  }
  CommandPipeline handshake(hello);
  if (config_.url.database != 0) handshake.Add({"SELECT", std::to_string(config_.url.database)});
  if (tracking_) handshake.Add({"CLIENT", "TRACKING", "ON"});

  stream_.emplace(loop_.ConnectStream(endpoint_, *this));
  parser_ = {};
  written_bytes_at_tick_ = 0;
  handshake_done_ = false;
  endpoint_type_.reset();
  info_permitted_ = true;
  SendInternalRequest(handshake, [this](const Replies& replies) { OnHandshakeReplies(replies); });
}

void UpstreamConnection::OnHandshakeReplies(const Replies& replies) {
  const std::string_view mode = FindMapField(replies.front(), "mode");
  if (mode == "sentinel")
    throw UnsupportedServerError("it is a Sentinel; set upstream to the primary's address");
  handshake_done_ = true;
  clustered_ = mode == "cluster";
  if (tracking_) return SendHeartbeat();
  heartbeat_sent_ms_ = observer_.NowMs();
  OnHeartbeatReply(replies.front());
}

void UpstreamConnection::RequestHeartbeat() {
  if (ready_ && !heartbeat_pending_) SendHeartbeat();
}

// A heartbeat also verifies that the server still owns the keys that it supplied.
void UpstreamConnection::SendHeartbeat() {
  heartbeat_pending_ = true;
  heartbeat_sent_ms_ = observer_.NowMs();
  // An error reply to either of these does not close the connection.
  if (tracking_ && clustered_ && !endpoint_type_) {
    WriteRequest(
        {"CLUSTER", "SLOTS"}, [this](Outcome slots) { OnClusterSlots(slots->front()); }, true);
  } else if (tracking_ && !clustered_ && info_permitted_) {
    WriteRequest(
        {"INFO", "commandstats"}, [this](Outcome info) { OnCommandStats(info->front()); }, true);
  }
  SendInternalRequest(
      tracking_ && clustered_ ? CommandPipeline{"CLUSTER", "NODES"} : CommandPipeline{"HELLO", "3"},
      [this](const Replies& replies) { OnHeartbeatReply(replies.front()); });
}

void UpstreamConnection::OnClusterSlots(const resp::Value& reply) {
  endpoint_type_ = IsCommandUnavailable(reply) ? EndpointType::kIp : ParseEndpointType(reply);
}

// SWAPDB replaces every key and sends no invalidation. A cluster does not allow it.
void UpstreamConnection::OnCommandStats(const resp::Value& reply) {
  if (IsCommandUnavailable(reply)) {
    info_permitted_ = false;
    LogWarning("the upstream {} rejects INFO, so SWAPDB is not detected; add +info to the ACL",
               name_);
  }
  if (reply.type == Type::kError) return;
  std::string_view line = reply.text;
  line.remove_prefix(std::min(line.size(), line.find("cmdstat_swapdb:")));
  line = line.substr(0, line.find('\r'));
  if (std::exchange(swapdb_stats_, line) != line) observer_.OnFlushed();
}

void UpstreamConnection::OnHeartbeatReply(const resp::Value& reply) {
  heartbeat_pending_ = false;
  if (!clustered_ && FindMapField(reply, "role") == "replica") {
    throw UnsupportedServerError(
        "it is a replica, whose lag has no bound; set upstream to the primary's address");
  }
  if (tracking_ && clustered_) {
    const ClusterView view =
        ParseClusterNodes(reply.text, endpoint_.host, endpoint_type_.value_or(EndpointType::kIp));
    observer_.OnHeartbeat(heartbeat_sent_ms_, &view);
  } else if (tracking_) {
    observer_.OnHeartbeat(heartbeat_sent_ms_, nullptr);
  }
  if (std::exchange(ready_, true)) return;
  ClearError();
  for (QueuedRequest& request : std::exchange(queued_, {})) {
    Send(request.commands, std::move(request.done), request.access_mode);
  }
}

void UpstreamConnection::Send(const CommandPipeline& commands, Callback done,
                              AccessMode access_mode) {
  UpstreamConnection& connection =
      is_up() && tracking_ && access_mode == AccessMode::kWrite ? GetWriteConnection() : *this;
  if (connection.failing_) {
    loop_.PostTask([done = std::move(done), failure = Failure{connection.error_message_}] {
      done(std::unexpected(failure));
    });
  } else if (connection.ready_) {
    connection.WriteRequest(commands, std::move(done), false);
  } else {
    connection.queued_.push_back({commands, std::move(done), access_mode});
  }
}

void UpstreamConnection::SendInternalRequest(
    const CommandPipeline& commands,
    std::move_only_function<void(const Replies&) const> on_success) {
  auto check_replies = [on_success = std::move(on_success)](Outcome replies) {
    std::ranges::for_each(*replies, RequireSuccess);
    on_success(*replies);
  };
  WriteRequest(commands, std::move(check_replies), true);
}

void UpstreamConnection::WriteRequest(const CommandPipeline& commands, Callback done,
                                      bool is_internal) {
  const std::int64_t now_ms = observer_.NowMs();
  if (pending_.empty()) last_progress_ms_ = now_ms;
  stream_->SendBytes(commands.bytes());
  pending_.push_back(
      {commands.count(), stream_->queued_bytes(), now_ms, std::move(done), is_internal});
}

void UpstreamConnection::OnBytes(std::string_view bytes) {
  parser_.Feed(bytes);
  bool received_push = false;
  bool received_reply = false;
  try {
    while (std::optional<resp::Value> value = parser_.ParseNext()) {
      if (value->type == Type::kPush) {
        received_push = true;
        OnPush(*value);
      } else {
        received_reply = true;
        OnReply(std::move(*value));
      }
    }
  } catch (const std::runtime_error& error) {
    return Close(error.what());
  }
  // A server that blocks this connection's commands can still send invalidations.
  if (received_reply || !received_push) last_progress_ms_ = observer_.NowMs();
  if (received_reply && ready_) CheckBacklog(last_progress_ms_);
}

void UpstreamConnection::OnPush(const resp::Value& push) {
  if (push.elements.size() != 2 || push.elements[0].text != "invalidate") return;
  if (push.elements[1].type == Type::kNull) return observer_.OnFlushed();
  for (const resp::Value& key : push.elements[1].elements) observer_.OnInvalidated(key.text);
}

void UpstreamConnection::OnReply(resp::Value reply) {
  // A server that rejects a connection sends an error before closing it.
  if (!handshake_done_) RequireSuccess(reply);
  if (pending_.empty()) throw resp::ProtocolError("it sent a reply without a request");
  PendingRequest& oldest = pending_.front();
  oldest.replies.push_back(std::move(reply));
  if (oldest.replies.size() < oldest.command_count) return;
  PendingRequest completed = std::move(oldest);
  pending_.pop_front();
  if (completed.done) completed.done(std::move(completed.replies));
}

void UpstreamConnection::OnClosed(const std::string& reason) {
  Close(reason + (config_.tls ? "; check that it runs, and the upstream-tls settings"
                              : "; check that it runs, and whether it needs rediss://"));
}

void UpstreamConnection::Tick(bool fast_heartbeats) {
  const std::int64_t now_ms = observer_.NowMs();
  if (!stream_) {
    if (now_ms >= retry_at_ms_) Connect();
    return;
  }
  if (!pending_.empty()) CheckTimeout(now_ms);
  if (write_connection_) write_connection_->Tick(false);
  const std::int64_t normal_ms = config_.max_stale_ms / kHeartbeatsPerMaxStale;
  const std::int64_t period_ms =
      fast_heartbeats ? std::min(normal_ms, kFastHeartbeatIntervalMs) : normal_ms;
  if (!ready_ || heartbeat_pending_ || now_ms - heartbeat_sent_ms_ < period_ms) return;
  // A primary may be unreachable because the preferred endpoint type has changed.
  if (fast_heartbeats) endpoint_type_.reset();
  SendHeartbeat();
}

// Clients retry after a timeout, so a slow server would make the queue grow without bound. The
// delay must persist for upstream-timeout, since one large value also delays the replies after it.
void UpstreamConnection::CheckBacklog(std::int64_t now_ms) {
  if (pending_.empty() || now_ms - pending_.front().sent_ms < config_.timeout_ms) {
    backlog_since_ms_.reset();
    if (failing_) ClearError();
  } else if (!backlog_since_ms_) {
    backlog_since_ms_ = now_ms;
  } else if (now_ms - *backlog_since_ms_ >= config_.timeout_ms) {
    failing_ = true;
    ReportError(FormatText(
        "it is more than {} ms behind with its responses; check its load and the network, or raise "
        "upstream-timeout",
        config_.timeout_ms));
  }
}

// Requests fail after upstream-timeout. The connection, and with it the mirrored entries, is kept
// for upstream-max-stale, during which readers may serve them.
void UpstreamConnection::CheckTimeout(std::int64_t now_ms) {
  const std::uint64_t last_size = std::exchange(written_bytes_at_tick_, stream_->written_bytes());
  const bool uploading =
      last_size != written_bytes_at_tick_ && written_bytes_at_tick_ < pending_.front().end_offset;
  if (uploading) last_progress_ms_ = now_ms;
  const std::int64_t idle_ms = now_ms - last_progress_ms_;
  if (idle_ms < config_.timeout_ms) return;
  const std::string cause = FormatText(
      "it did not respond within {} ms; check its host and the network, or raise upstream-timeout",
      config_.timeout_ms);
  if (!ready_ || idle_ms >= config_.max_stale_ms) return Close(cause);
  failing_ = true;
  ReportError(cause);
  for (PendingRequest& pending : pending_) {
    if (pending.is_internal || !pending.done) continue;
    std::exchange(pending.done, {})(std::unexpected(Failure{error_message_, true}));
  }
}

void UpstreamConnection::ReportError(std::string_view cause) {
  const std::string message = FormatText("the upstream {} is unavailable: {}", name_, cause);
  if (std::exchange(error_message_, message) != message) LogWarning("{}", message);
}

void UpstreamConnection::ClearError() {
  LogInfo("the upstream {} is up", name_);
  failing_ = false;
  error_message_.clear();
  retry_delay_ms_ = 0;
}

void UpstreamConnection::Close(std::string_view cause) {
  stream_.reset();
  heartbeat_pending_ = false;
  ReportError(cause);
  // After a working connection closes, requests wait for one reconnect before they fail.
  const bool was_ready = std::exchange(ready_, false);
  const bool timed_out =
      observer_.NowMs() - last_progress_ms_ >= config_.timeout_ms && !pending_.empty();
  failing_ = !was_ready || timed_out;
  retry_at_ms_ = observer_.NowMs() + retry_delay_ms_;
  retry_delay_ms_ = std::min(2 * retry_delay_ms_ + kMaxTickIntervalMs, kMaxRetryDelayMs);
  // Try the host's next address, in case this one is unresponsive or unsupported.
  if (!was_ready) ++endpoint_.first_address_index;
  if (was_ready && tracking_) observer_.OnDisconnected();

  const std::unique_ptr<UpstreamConnection> write_connection = std::move(write_connection_);
  FailRequests(error_message_);
  if (write_connection) write_connection->FailRequests(error_message_);
}

void UpstreamConnection::FailRequests(const std::string& message) {
  const std::vector<QueuedRequest> unsent = std::exchange(queued_, {});
  for (const PendingRequest& pending : std::exchange(pending_, {})) {
    if (!pending.is_internal && pending.done) pending.done(std::unexpected(Failure{message, true}));
  }
  for (const QueuedRequest& request : unsent) request.done(std::unexpected(Failure{message}));
}

}  // namespace larder::upstream
