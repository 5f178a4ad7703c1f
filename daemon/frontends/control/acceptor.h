#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "daemon/clients/permissions.h"
#include "daemon/config/live_settings.h"
#include "daemon/log/log.h"
#include "proto/base/unique_fd.h"
#include "proto/base/unix_socket.h"

namespace larder {

// Accepts connections on the control socket. Any user may connect, so that a permission error can
// be returned, but only administrators have no connection limit.
class Acceptor {
 public:
  // Per user with read permission. All users without permission share one such limit.
  static constexpr std::size_t kMaxConnectionsPerUser = 32;

  // `on_accept` runs on the acceptor's thread. The socket must keep its descriptor number.
  Acceptor(const std::filesystem::path& path, const LiveSettings& settings,
           std::move_only_function<void(UniqueFd)> on_accept)
      : settings_(settings),
        on_accept_(std::move(on_accept)),
        listener_(ListenOnSocket(path, SOCK_STREAM)),
        thread_([this] { Run(); }) {}

  // Stops accepting. Accepted connections stay open.
  ~Acceptor() {
    ::shutdown(listener_.get(), SHUT_RDWR);  // Wakes the thread with POLLHUP.
  }

 private:
  static constexpr auto kUnauthorizedUid = static_cast<uid_t>(-1);
  static constexpr std::chrono::milliseconds kAcceptRetryDelay{100};

  static ino_t GetSocketInode(int fd) {
    struct stat status{};
    return ::fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
  }

  // An accepted socket. It has been closed if `fd` no longer refers to `inode`.
  struct Connection {
    int fd;
    ino_t inode;
  };

  void Run() {
    while (true) {
      pollfd event{.fd = listener_.get(), .events = POLLIN};
      ::poll(&event, 1, -1);
      if ((event.revents & POLLHUP) != 0) return;
      UniqueFd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!socket) {
        // Without free descriptors the listener stays readable. The delay avoids a busy loop.
        std::this_thread::sleep_for(kAcceptRetryDelay);
      } else if (TryRegisterConnection(socket.get())) {
        on_accept_(std::move(socket));
      }
    }
  }

  bool TryRegisterConnection(int socket) {
    const std::optional<Peer> peer = GetPeerCredentials(socket);
    if (!peer) return false;
    const Permission permission = GetPermission(*peer, settings_.GetGroups());
    if (permission == Permission::kAdmin) return true;

    std::vector<Connection>& sockets =
        connections_[permission == Permission::kNone ? kUnauthorizedUid : peer->uid];
    std::erase_if(sockets,
                  [](const Connection& entry) { return GetSocketInode(entry.fd) != entry.inode; });
    if (sockets.size() >= kMaxConnectionsPerUser) {
      LogDebug("rejected a control connection from uid {}: {} are open", peer->uid, sockets.size());
      return false;
    }
    sockets.push_back({.fd = socket, .inode = GetSocketInode(socket)});
    return true;
  }

  const LiveSettings& settings_;
  std::move_only_function<void(UniqueFd)> on_accept_;
  UniqueFd listener_;
  std::map<uid_t, std::vector<Connection>> connections_;
  std::jthread thread_;
};

}  // namespace larder
