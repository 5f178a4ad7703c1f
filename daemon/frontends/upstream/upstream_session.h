#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/clients/permissions.h"
#include "daemon/config/live_settings.h"
#include "daemon/frontends/upstream/mirror.h"

namespace larder::upstream {

// The daemon's end of one connection to upstream.sock. See proto/ipc/upstream_call.h.
class UpstreamSession final : public std::enable_shared_from_this<UpstreamSession>,
                              private net::Stream::Receiver {
 public:
  struct Context {
    net::EventLoop& loop;
    Mirror& mirror;
    const LiveSettings& settings;
    // Destroys a session that has disconnected or violated the protocol.
    std::move_only_function<void(UpstreamSession&) const> close_session;
  };

  UpstreamSession(const Context& context, UniqueFd socket, Peer peer);

 private:
  void OnBytes(std::string_view bytes) override;
  void OnClosed(const std::string& reason) override;

  bool IsValidHeader(const CallHeader& call) const;
  bool DecodeRequests(const CallHeader& call);
  // Starts the requests that can start, and sends the completed responses in order.
  void ProcessRequests();
  void StartRequest(std::size_t index);
  void SendResponse(const Response& response);

  const Context& context_;
  const Peer peer_;
  net::Stream stream_;

  std::string input_;  // The current call. `requests_` points into it.
  CallKind kind_ = CallKind::kValues;
  std::vector<Request> requests_;  // Empty between calls.
  std::vector<std::optional<Response>> responses_;
  std::size_t started_count_ = 0;
  std::size_t responded_count_ = 0;
  bool is_processing_ = false;
  std::uint64_t last_call_offset_ = 0;  // The stream offset of the last call's responses.
};

}  // namespace larder::upstream
