#include "daemon/frontends/ring/ring_server.h"

#include <pthread.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <future>

#include "daemon/log/log.h"
#include "proto/base/liveness.h"
#include "proto/base/waiting.h"
#include "proto/text/format.h"

namespace larder {
namespace {

// Polling an idle ring for longer would cost more than the wake-up that it saves.
constexpr std::int64_t kSpinNs = 12 * kNsPerUs;
// The maximum delay of a socket event while other clients keep the thread busy.
constexpr std::int64_t kSocketCheckNs = 40 * kNsPerUs;
constexpr int kSpinsPerClockRead = 16;
constexpr std::uint64_t kIdleRoundsWhileBusy = 4096;
constexpr std::int64_t kChunkedWriteTimeoutMs = 3000;

}  // namespace

RingServer::RingServer(UniqueFd listener, Engine& engine, ClientRegistry& registry,
                       const ConnectionResources& resources, const AccessGroups& groups)
    : engine_(engine),
      registry_(registry),
      resources_(resources),
      groups_(groups),
      listener_(std::move(listener)),
      epoll_(::epoll_create1(EPOLL_CLOEXEC)),
      task_event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      spare_fd_(::eventfd(0, EFD_CLOEXEC)) {
  if (!epoll_ || !task_event_ || !spare_fd_) ThrowErrno("cannot set up the data socket");
  AddToEpoll(listener_.get());
  AddToEpoll(task_event_.get());
  engine_.LockStore()->pages().set_hazard_source([this] {
    std::vector<ByteRange> ranges;
    const std::lock_guard lock(clients_mutex_);
    for (const auto& [socket, client] : clients_) {
      if (client.session) client.session->AppendHazardRanges(ranges);
    }
    return ranges;
  });
  thread_ = std::thread([this] { Run(); });
}

RingServer::~RingServer() {
  PostTask([this] { stopping_ = true; });
  thread_.join();
  engine_.LockStore()->pages().set_hazard_source(nullptr);
}

void RingServer::PostTask(std::move_only_function<void()> task) {
  const std::lock_guard lock(tasks_mutex_);
  tasks_.push_back(std::move(task));
  ::eventfd_write(task_event_.get(), 1);
}

void RingServer::RunTasks() {
  std::vector<std::move_only_function<void()>> tasks;
  {
    const std::lock_guard lock(tasks_mutex_);
    eventfd_t event_count = 0;
    ::eventfd_read(task_event_.get(), &event_count);
    tasks.swap(tasks_);
  }
  for (auto& task : tasks) task();
}

void RingServer::SetGroups(const AccessGroups& groups) {
  std::promise<void> applied;
  PostTask([&] {
    const AccessGroups old = std::exchange(groups_, groups);
    for (auto next = clients_.begin(); next != clients_.end();) {
      Client& client = next++->second;
      const Peer& peer = client.identity.peer;
      if (GetPermission(peer, old) != GetPermission(peer, groups)) CloseClient(client);
    }
    applied.set_value();
  });
  applied.get_future().wait();
}

void RingServer::CollectSamples(SampleBatch& batch) {
  LARDER_DCHECK(engine_.IsLockedByThisThread());
  const std::lock_guard lock(clients_mutex_);
  for (auto& [socket, client] : clients_) {
    if (client.session) client.session->CollectSamples(batch);
  }
}

bool RingServer::CheckLiveness(std::chrono::milliseconds timeout) {
  return CheckThreadLiveness([this](auto task) { PostTask(std::move(task)); }, timeout);
}

void RingServer::AddToEpoll(int fd) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0)
    ThrowErrno("cannot watch a socket");
}

void RingServer::Run() {
  ::pthread_setname_np(::pthread_self(), "rings");
  std::int64_t served_ns = 0;
  std::int64_t checked_ns = 0;
  while (!stopping_) {
    cpu_ = ::sched_getcpu();
    bool served = ServeRound();
    const bool shares_cpu = SharesCpuWithClient();
    for (int i = 0; i < kSpinsPerClockRead && !served && !shares_cpu && !polled_.empty(); ++i) {
      CpuRelax();
      served = ServeRound();
    }
    std::int64_t now_ns = ReadClockNs();
    if (served) served_ns = now_ns;
    if (affinity_policy_.is_pinned() || now_ns - served_ns > kSpinNs ||
        (shares_cpu && !yielder_.Yield(now_ns) && !served)) {
      StopPolling(0);
      HandleEvents(polled_.empty() ? AbortStalledWrites() : 0);
      checked_ns = ReadClockNs();
      if (polled_.empty()) continue;
      served_ns = checked_ns;
      RecordWakeup(checked_ns - now_ns);
    } else if (now_ns - checked_ns > kSocketCheckNs) {
      StopPolling(kIdleRoundsWhileBusy);
      AbortStalledWrites();
      HandleEvents(0);
      checked_ns = now_ns;
    }
  }
  while (!clients_.empty()) CloseClient(clients_.begin()->second);
}

bool RingServer::ServeRound() {
  ++round_;
  bool served = false;
  for (Client* client : polled_) {
    const RingSession::ServeResult outcome =
        client->session->ServeNextFrame(engine_, *scratch_frame_, cpu_);
    if (outcome == RingSession::ServeResult::kNoFrame) continue;
    if (outcome == RingSession::ServeResult::kCorrupt) {
      LogWarning("disconnected process {} of user {}: its request ring is corrupt",
                 client->identity.peer.pid, client->identity.peer.uid);
      CloseClient(*client);
      return true;
    }
    client->served_in_round = round_;
    affinity_policy_.RecordFrame();
    served = true;
  }
  return served;
}

// A client on this CPU cannot send while this thread spins.
bool RingServer::SharesCpuWithClient() const {
  return std::ranges::any_of(
      polled_, [this](const Client* client) { return client->session->client_cpu() == cpu_; });
}

void RingServer::RecordWakeup(std::int64_t slept_ns) {
  affinity_policy_.RecordWakeup(polled_.size() == 1 ? polled_.front()->session->client_cpu()
                                                    : CpuAffinityPolicy::kMultipleCpus,
                                slept_ns);
}

void RingServer::StopPolling(std::uint64_t idle_rounds) {
  std::erase_if(polled_, [&](Client* client) {
    if (round_ - client->served_in_round < idle_rounds || !client->session->TryStopPolling()) {
      return false;
    }
    client->polled = false;
    const int socket = client->socket.get();
    if (client->session->has_chunked_write() && !std::ranges::contains(stalled_sockets_, socket)) {
      stalled_sockets_.push_back(socket);
    }
    return true;
  });
}

// Returns the timeout in milliseconds until the next call, or -1 for none.
int RingServer::AbortStalledWrites() {
  if (stalled_sockets_.empty()) return -1;
  const LockedStore store = engine_.LockStore();
  std::erase_if(stalled_sockets_, [&](int socket) {
    RingSession& session = *clients_.at(socket).session;
    if (store->now_ms() - session.last_frame_ms() > kChunkedWriteTimeoutMs)
      session.AbortChunkedWrite(*store);
    return !session.has_chunked_write();
  });
  return kChunkedWriteTimeoutMs / 4;
}

void RingServer::HandleEvents(int timeout_ms) {
  std::array<epoll_event, 64> events;
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), timeout_ms);
  bool has_new_connection = false;
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    if (event.data.fd == listener_.get()) {
      has_new_connection = true;
    } else if (event.data.fd == task_event_.get()) {
      RunTasks();
    } else if (const auto found = clients_.find(event.data.fd); found != clients_.end()) {
      HandleClient(found->second);
    }
  }
  // Last, so that no event above is attributed to a new socket that reuses a closed descriptor.
  if (has_new_connection) AcceptConnection();
}

void RingServer::AcceptConnection() {
  const auto accept = [this] {
    return UniqueFd(::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  };
  const auto reject = [this](int socket, HandshakeStatus status, const std::string& reason) {
    RejectConnection(socket, status, reason);
    registry_.CountRejectedConnection();
  };
  UniqueFd socket = accept();
  if (!socket) {
    if (errno != EMFILE && errno != ENFILE) return;
    spare_fd_.Reset();
    reject(accept().get(), HandshakeStatus::kBusy,
           "the daemon has run out of file descriptors; raise its limit (LimitNOFILE=)");
    spare_fd_ = UniqueFd(::eventfd(0, EFD_CLOEXEC));
    return;
  }
  const int fd = socket.get();
  const std::optional<Peer> peer = GetPeerCredentials(fd);
  if (!peer) return;
  if (GetPermission(*peer, groups_) == Permission::kNone) {
    return reject(fd, HandshakeStatus::kDenied,
                  DescribePermissionDenial(*peer, Permission::kRead, groups_));
  }
  if (clients_.size() >= kMaxClients) {
    return reject(fd, HandshakeStatus::kBusy,
                  FormatText("the cache already has its limit of {} clients; share one Client "
                             "among the threads of a process",
                             kMaxClients));
  }
  try {
    AddToEpoll(fd);
  } catch (const std::system_error& error) {
    return reject(fd, HandshakeStatus::kBusy, FormatText("the daemon {}", error.what()));
  }
  const std::lock_guard lock(clients_mutex_);
  clients_.emplace(fd,
                   Client{std::move(socket), {.id = registry_.AllocateClientId(), .peer = *peer}});
}

void RingServer::HandleClient(Client& client) {
  if (!client.session) {
    std::unique_ptr<RingSession> session =
        AcceptHandshake(client.socket.get(), client.identity, groups_, resources_, registry_);
    if (!session) return CloseClient(client);
    const std::lock_guard lock(clients_mutex_);
    client.session = std::move(session);
    return;
  }
  if (client.session->may_write() && !client.polled) {
    client.polled = true;
    client.served_in_round = round_;
    client.session->StartPolling();
    polled_.push_back(&client);
    // Serve the waiting client first, and read the socket afterwards.
    const int socket = client.socket.get();
    cpu_ = ::sched_getcpu();
    ServeRound();
    if (!clients_.contains(socket)) return;
  }
  char notification = 0;
  const ssize_t size = ::recv(client.socket.get(), &notification, 1, 0);
  if (size < 0 ? errno == EAGAIN : size != 0 && client.session->may_write()) return;
  if (client.session->may_write()) client.session->Drain(engine_, *scratch_frame_, cpu_);
  CloseClient(client);
}

void RingServer::CloseClient(Client& client) {
  const int socket = client.socket.get();
  // Explicitly, since a child of this process may briefly hold the socket too.
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket, nullptr);
  std::erase(polled_, &client);
  std::erase(stalled_sockets_, socket);
  if (client.session) {
    const LockedStore store = engine_.LockStore();
    client.session->AbortChunkedWrite(*store);
    client.session->EndLeases(*store);
    client.session->MarkClosed();
    client.session->CollectSamples(store->samples().batch());
  }
  // Declared before the lock, so that the channel is unmapped after unlocking.
  decltype(clients_)::node_type closed;
  const std::lock_guard lock(clients_mutex_);
  closed = clients_.extract(socket);
}

}  // namespace larder
