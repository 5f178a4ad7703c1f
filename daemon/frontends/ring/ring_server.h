#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "daemon/clients/client_registry.h"
#include "daemon/clients/permissions.h"
#include "daemon/frontends/ring/cpu_affinity_policy.h"
#include "daemon/frontends/ring/handshake.h"
#include "daemon/frontends/ring/ring_session.h"
#include "proto/base/waiting.h"

namespace larder {

// The thread that serves data.sock. It polls the rings of recent writers round-robin, one frame
// each, and otherwise sleeps until a socket is readable.
class RingServer {
 public:
  RingServer(UniqueFd listener, Engine& engine, ClientRegistry& registry,
             const ConnectionResources& resources, const AccessGroups& groups);
  ~RingServer();

  // These are for other threads.
  void SetGroups(const AccessGroups& groups);
  void CollectSamples(SampleBatch& batch);  // The store must be locked.
  bool CheckLiveness(std::chrono::milliseconds timeout);

 private:
  struct Client {
    UniqueFd socket;
    ClientInfo identity;
    std::unique_ptr<RingSession> session;  // Null until the handshake completes.
    bool polled = false;
    std::uint64_t served_in_round = 0;
  };

  void PostTask(std::move_only_function<void()> task);
  void AddToEpoll(int fd);

  void Run();
  bool ServeRound();
  bool SharesCpuWithClient() const;
  void RecordWakeup(std::int64_t slept_ns);
  // Stops polling the clients that have sent nothing for `idle_rounds`.
  void StopPolling(std::uint64_t idle_rounds);
  void HandleEvents(int timeout_ms);
  void RunTasks();
  void AcceptConnection();
  void HandleClient(Client& client);
  void CloseClient(Client& client);
  int AbortStalledWrites();

  Engine& engine_;
  ClientRegistry& registry_;
  const ConnectionResources resources_;
  AccessGroups groups_;
  UniqueFd listener_;
  UniqueFd epoll_;
  UniqueFd task_event_;
  UniqueFd spare_fd_;  // Closed to accept and reject a client when descriptors run out.

  // By socket. This server's thread changes it under clients_mutex_, and reads it without. Other
  // threads lock the store first.
  std::map<int, Client> clients_;
  std::mutex clients_mutex_;

  std::vector<Client*> polled_;
  std::vector<int> stalled_sockets_;  // Of idle clients with an incomplete chunked write.
  std::unique_ptr<Frame> scratch_frame_ = std::make_unique<Frame>(resources_.mirrored);
  std::uint64_t round_ = 0;
  Yielder yielder_;
  CpuAffinityPolicy affinity_policy_;
  int cpu_ = -1;
  bool stopping_ = false;

  std::mutex tasks_mutex_;
  std::vector<std::move_only_function<void()>> tasks_;
  std::thread thread_;
};

}  // namespace larder
