#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>

#include "daemon/cache/runtime_directory.h"
#include "daemon/clients/client_registry.h"
#include "daemon/config/cache_settings.h"
#include "daemon/engine/engine.h"
#include "daemon/estimate/estimator.h"
#include "daemon/frontends/ring/ring_server.h"

namespace larder {

// The components that direct clients need: the runtime directory, the engine and the ring server.
// The other front ends are optional and use the accessors.
class Cache {
 public:
  // Throws the std::runtime_error that the constructor would, if the segment cannot be mapped.
  static void CheckAddressSpace(const std::filesystem::path& dir, const CacheSettings& settings);

  // Creates and locks `dir`, opens or creates the segment, and serves clients. Throws
  // std::runtime_error with the cause and the remedy.
  Cache(const std::filesystem::path& dir, const CacheSettings& settings);
  // Stops serving, and leaves the entries and their eviction history for the next daemon.
  ~Cache();

  // Disconnects the clients whose permission the new groups change. They reconnect automatically.
  void Configure(const CacheSettings& settings);

  // Whether the ring server and the maintenance thread each make progress within `timeout`.
  bool CheckLiveness(std::chrono::milliseconds timeout);

  const RuntimeDirectory& runtime_directory() const { return runtime_directory_; }
  Engine& engine() { return *engine_; }
  ClientRegistry& clients() { return clients_; }
  StatsRegistry& stats() { return stats_; }
  // For the near cache. The socket is listening before the instance is published.
  UniqueFd TakeUpstreamListener() { return std::move(upstream_listener_); }

 private:
  RuntimeDirectory runtime_directory_;
  const std::unique_ptr<Engine> engine_;
  ClientRegistry clients_;
  StatsRegistry stats_;
  UniqueFd upstream_listener_;
  std::optional<RingServer> ring_server_;
  std::optional<Estimator> estimator_;
};

}  // namespace larder
