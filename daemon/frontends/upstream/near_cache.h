#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <thread>

#include "daemon/frontends/context.h"
#include "daemon/frontends/upstream/upstream_session.h"

namespace larder::upstream {

// Makes the cache a near cache of an upstream server. One thread serves upstream.sock and all
// upstream connections, so no other thread blocks on the network.
class NearCache {
 public:
  // `context.engine` must have been opened with `config.scope`.
  NearCache(Config config, UniqueFd listener, const FrontendContext& context);
  ~NearCache() { loop_.RequestStop(); }

  // Whether the thread runs a task within `timeout`, regardless of the upstream's state.
  bool CheckLiveness(std::chrono::milliseconds timeout);

 private:
  void StartSession(UniqueFd socket);

  const Config config_;
  net::EventLoop loop_;
  Mirror mirror_;
  const UpstreamSession::Context session_context_;
  std::map<const UpstreamSession*, std::shared_ptr<UpstreamSession>> sessions_;
  std::jthread thread_;  // Last, so that it is joined before the other members are destroyed.
};

}  // namespace larder::upstream
