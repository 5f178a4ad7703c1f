#pragma once

#include <cstdint>
#include <flat_map>
#include <functional>
#include <mutex>
#include <vector>

#include "daemon/clients/client_info.h"
#include "daemon/stats/stats.h"
#include "proto/base/clock.h"

namespace larder {

// The clients of all front ends. Thread-safe. No other mutex is locked while its own is held.
class ClientRegistry {
 public:
  // Any thread may call this until RemoveClient returns. It must not lock a mutex.
  using InfoSource = std::move_only_function<ClientInfo() const>;

  std::uint64_t AllocateClientId() { return ++last_id_; }
  void AddClient(std::uint64_t id, InfoSource get_info) {
    const std::lock_guard lock(mutex_);
    clients_.try_emplace(id, std::move(get_info), ReadClockNs(CLOCK_BOOTTIME));
    ++accepted_count_;
  }

  // Keeps the client's counts in the totals.
  void RemoveClient(std::uint64_t id) {
    const std::lock_guard lock(mutex_);
    AddCounts(disconnected_totals_, clients_.at(id).get_info());
    clients_.erase(id);
  }

  void CountRejectedConnection() { ++rejected_count_; }

  // Sorted by id.
  std::vector<ClientInfo> ListClients() const {
    std::vector<ClientInfo> list;
    const std::lock_guard lock(mutex_);
    const std::int64_t now_ns = ReadClockNs(CLOCK_BOOTTIME);
    for (const Client& client : clients_.values()) {
      list.emplace_back(client.get_info()).connected_for =
          std::chrono::seconds((now_ns - client.connected_ns) / kNsPerSecond);
    }
    return list;
  }

  void AppendStats(Stats& stats) const {
    using enum Stat::Kind;
    const std::lock_guard lock(mutex_);
    ClientInfo totals = disconnected_totals_;
    for (const Client& client : clients_.values()) AddCounts(totals, client.get_info());
    stats.append_range(std::initializer_list<Stat>{
        {"keyspace_hits", kCounter, std::uint64_t{totals.hits}, "Lookups that found their key"},
        {"keyspace_misses", kCounter, std::uint64_t{totals.misses}, "Lookups that missed"},
        {"total_writes", kCounter, std::uint64_t{totals.writes},
         "Writes received, including rejected writes"},
        {"connected_clients", kGauge, clients_.size(), "Clients connected now"},
        {"total_connections_received", kCounter, accepted_count_, "Connections accepted"},
        {"rejected_connections", kCounter, rejected_count_.load(), "Connections rejected"},
    });
  }

 private:
  struct Client {
    InfoSource get_info;
    std::int64_t connected_ns;
  };

  static void AddCounts(ClientInfo& totals, const ClientInfo& client) {
    totals.hits += client.hits;
    totals.misses += client.misses;
    totals.writes += client.writes;
  }

  // These two are independent counters, and pair with nothing.
  std::atomic<std::uint64_t> last_id_ = 0;
  std::atomic<std::uint64_t> rejected_count_ = 0;

  mutable std::mutex mutex_;  // For the fields below.
  std::flat_map<std::uint64_t, Client> clients_;
  ClientInfo disconnected_totals_;
  std::uint64_t accepted_count_ = 0;
};

}  // namespace larder
