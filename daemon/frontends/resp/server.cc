#include "daemon/frontends/resp/server.h"

#include <pthread.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <list>
#include <thread>

#include "daemon/frontends/resp/connection.h"
#include "daemon/log/log.h"
#include "proto/base/liveness.h"
#include "proto/base/unix_socket.h"
#include "proto/base/waiting.h"
#include "proto/ipc/directory.h"
#include "proto/text/format.h"

namespace larder::resp {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using Protocol = asio::generic::stream_protocol;

constexpr std::chrono::milliseconds kAcceptRetryDelay(100);
constexpr std::int64_t kSpinNs = 12 * kNsPerUs;
// The uid recorded for TCP peers, which have no credentials.
constexpr auto kUnknownUser = static_cast<uid_t>(-1);

std::string FormatPeerAddress(const Socket& socket) {
  error_code error;
  const Protocol::endpoint generic = socket.remote_endpoint(error);
  tcp::endpoint peer;
  std::memcpy(peer.data(), generic.data(), std::min(generic.size(), peer.capacity()));
  return FormatText("{}:{}", peer.address().to_string(), peer.port());
}

}  // namespace

class Server::Listeners {
 public:
  Listeners(const FrontendContext& context, const Settings& settings,
            const std::string& socket_path)
      : loop_(context) {
    if (settings.resp_port != 0) {
      ListenOnPort({asio::ip::address_v4::loopback(), settings.resp_port});
      // Some clients resolve "localhost" only to ::1.
      ListenOnPort({asio::ip::address_v6::loopback(), settings.resp_port});
    }
    if (settings.resp) {
      listeners_.emplace_back(loop_.io, false)
          .acceptor.assign(Protocol(AF_UNIX, 0),
                           ListenOnSocket(socket_path, SOCK_STREAM).Release());
    }
    for (Listener& listener : listeners_) AcceptConnections(listener);
    thread_ = std::thread([this] { Run(); });
  }

  ~Listeners() {
    loop_.registry.stopping.store(true, std::memory_order_relaxed);
    loop_.io.stop();
    thread_.join();
    loop_.workers.stop();
    loop_.workers.join();
    while (!loop_.connections.empty()) std::shared_ptr(loop_.connections.begin()->second)->Close();
  }

  bool CheckLiveness(std::chrono::milliseconds timeout) {
    return CheckThreadLiveness([this](auto task) { asio::post(loop_.io, std::move(task)); },
                               timeout);
  }

 private:
  struct Listener {
    Listener(asio::io_context& io, bool uses_tcp)
        : acceptor(io), retry_timer(io), is_tcp(uses_tcp) {}

    asio::basic_socket_acceptor<Protocol> acceptor;
    asio::steady_timer retry_timer;
    bool is_tcp;
  };

  // Waking this thread costs more than serving a request, so it polls for kSpinNs before sleeping.
  void Run() {
    ::pthread_setname_np(::pthread_self(), "resp");
    Yielder yielder;
    while (loop_.io.run_one() != 0) {
      std::int64_t now_ns = ReadClockNs();
      // The client may be waiting for this CPU.
      for (std::int64_t served_ns = now_ns;
           now_ns - served_ns < kSpinNs && yielder.Yield(now_ns);) {
        if (loop_.io.poll() != 0) served_ns = now_ns = ReadClockNs();
      }
    }
  }

  void ListenOnPort(const tcp::endpoint& endpoint) {
    auto& acceptor = listeners_.emplace_back(loop_.io, true).acceptor;
    try {
      acceptor.open(endpoint.protocol());
      acceptor.set_option(Socket::reuse_address(true));
      // Accepted sockets inherit this.
      acceptor.set_option(tcp::no_delay(true));
      acceptor.bind(endpoint);
      acceptor.listen();
    } catch (const boost::system::system_error& error) {
      listeners_.pop_back();
      if (endpoint.address().is_v6() && error.code() != asio::error::address_in_use) return;
      throw std::runtime_error(FormatText(
          "cannot listen on port {} of {}: {}; free that port, or choose another resp-port",
          endpoint.port(), endpoint.address().to_string(), error.code().message()));
    }
  }

  void AcceptConnections(Listener& listener) {
    listener.acceptor.async_accept([this, &listener](error_code error, Socket socket) {
      if (!error) {
        StartConnection(std::move(socket), listener.is_tcp);
        return AcceptConnections(listener);
      }
      // Without free descriptors the listener stays readable. The delay avoids a busy loop.
      listener.retry_timer.expires_after(kAcceptRetryDelay);
      listener.retry_timer.async_wait(
          [this, &listener](error_code) { AcceptConnections(listener); });
    });
  }

  void StartConnection(Socket socket, bool is_tcp) {
    error_code error;
    error = socket.non_blocking(true, error);
    const std::optional<Peer> peer =
        is_tcp ? Peer{.uid = kUnknownUser} : GetPeerCredentials(socket.native_handle());
    if (error || !peer) return;
    const AccessGroups groups = loop_.registry.settings().GetGroups();
    const Permission permission = is_tcp ? Permission::kNone : GetPermission(*peer, groups);
    if (!is_tcp && permission == Permission::kNone) {
      return RejectConnection(
          socket, "NOPERM " + DescribePermissionDenial(*peer, Permission::kRead, groups));
    }
    if (loop_.connections.size() >= kMaxClients && !CloseOldestUnauthenticated()) {
      return RejectConnection(socket, "ERR max number of clients reached");
    }
    const std::string address =
        is_tcp ? FormatPeerAddress(socket) : FormatText("pid:{}", peer->pid);
    const auto connection = std::make_shared<Connection>(loop_, std::move(socket));
    Session& session = connection->session();
    session.info.peer = *peer;
    session.address = address;
    session.is_tcp = is_tcp;
    session.groups = groups;
    session.SetPermission(permission);
    connection->Start();
  }

  // Keeps unauthenticated clients from occupying all kMaxClients connections.
  bool CloseOldestUnauthenticated() {
    const auto oldest = std::ranges::find_if(loop_.connections, [](const auto& entry) {
      return !entry.second->is_on_worker() && entry.second->session().needs_password();
    });
    if (oldest == loop_.connections.end()) return false;
    std::shared_ptr(oldest->second)->Close();
    return true;
  }

  void RejectConnection(Socket& socket, std::string_view reason) {
    LogDebug("rejected a Redis client: {}", reason);
    loop_.registry.context().clients.CountRejectedConnection();
    std::string reply;
    Writer(reply).WriteError(reason);
    error_code ignored;
    socket.write_some(asio::buffer(reply), ignored);
  }

  ServerContext loop_;
  std::list<Listener> listeners_;
  std::thread thread_;
};

Server::Server(const FrontendContext& context) {
  const Settings settings = context.settings.Get();
  const std::string socket_path = std::filesystem::path(settings.dir) / kRespSocketName;
  // A killed daemon leaves a stale socket file.
  ::unlink(socket_path.c_str());
  if (settings.resp || settings.resp_port != 0) {
    listeners_ = std::make_unique<Listeners>(context, settings, socket_path);
  }
}

Server::~Server() = default;

bool Server::CheckLiveness(std::chrono::milliseconds timeout) const {
  return !listeners_ || listeners_->CheckLiveness(timeout);
}

}  // namespace larder::resp
