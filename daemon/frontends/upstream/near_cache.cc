#include "daemon/frontends/upstream/near_cache.h"

#include <pthread.h>

#include "proto/base/liveness.h"

namespace larder::upstream {
namespace {

// A client opens one connection per thread that concurrently waits for the upstream.
constexpr std::size_t kMaxSessions = 4 * kMaxClients;

}  // namespace

NearCache::NearCache(Config config, UniqueFd listener, const FrontendContext& context)
    : config_(std::move(config)),
      mirror_(context.engine, loop_, config_),
      session_context_{loop_, mirror_, context.settings,
                       [this](UpstreamSession& session) { sessions_.erase(&session); }} {
  loop_.AcceptConnections(std::move(listener),
                          [this](UniqueFd fd) { StartSession(std::move(fd)); });
  context.stats.AddSource([this](Stats& stats) { mirror_.AppendStats(stats); });
  thread_ = std::jthread([this] {
    ::pthread_setname_np(::pthread_self(), "upstream");
    loop_.RunUntilStopped();
  });
}

bool NearCache::CheckLiveness(std::chrono::milliseconds timeout) {
  return CheckThreadLiveness([this](auto task) { loop_.PostTask(std::move(task)); }, timeout);
}

void NearCache::StartSession(UniqueFd socket) {
  std::optional<Peer> peer = GetPeerCredentials(socket.get());
  if (!peer || GetPermission(*peer, session_context_.settings.GetGroups()) == Permission::kNone)
    return;
  if (sessions_.size() >= kMaxSessions) return;
  const auto session =
      std::make_shared<UpstreamSession>(session_context_, std::move(socket), std::move(*peer));
  sessions_.emplace(session.get(), session);
}

}  // namespace larder::upstream
