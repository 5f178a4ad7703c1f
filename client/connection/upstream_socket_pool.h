#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <filesystem>
#include <list>

#include "client/connection/fork.h"
#include "proto/base/unique_fd.h"
#include "proto/base/unix_socket.h"
#include "proto/ipc/directory.h"

namespace larder {

// A Client's pool of connections to upstream.sock. A thread acquires one for each call, so the pool
// grows to the peak number of concurrent calls.
class UpstreamSocketPool final : private ForkListener {
  struct Socket {
    UniqueFd fd;
    bool in_use = false;
  };

 public:
  class PooledSocket {
   public:
    explicit PooledSocket(UpstreamSocketPool& pool) {
      const ForkLock lock;
      const auto unused = std::ranges::find(pool.sockets_, false, &Socket::in_use);
      socket_ = unused != pool.sockets_.end() ? &*unused : &pool.sockets_.emplace_back();
      socket_->in_use = true;
    }

    PooledSocket(const PooledSocket&) = delete;
    PooledSocket& operator=(const PooledSocket&) = delete;
    // Closes the socket unless MarkIdle was called, because responses may still be in flight.
    ~PooledSocket() {
      const ForkLock lock;
      if (!idle_) socket_->fd.Reset();
      socket_->in_use = false;
    }

    // Negative while there is no connection.
    int fd() const { return socket_->fd.get(); }
    // Replaces the connection. Sets errno on failure.
    bool Connect(const std::filesystem::path& dir) {
      const ForkLock lock;
      socket_->fd.Reset();
      socket_->fd = ConnectToSocket(dir / kUpstreamSocketName, SOCK_STREAM);
      return static_cast<bool>(socket_->fd);
    }

    void MarkIdle() { idle_ = true; }

   private:
    Socket* socket_;
    bool idle_ = false;
  };

  UpstreamSocketPool() { RegisterForFork(ForkLock()); }

  ~UpstreamSocketPool() {
    const ForkLock lock;
    UnregisterForFork(lock);
    sockets_.clear();
  }

 private:
  // Each process must receive only its own responses, and a socket must close when its owner exits.
  void AfterForkInChild() noexcept override {
    for (Socket& socket : sockets_) socket.fd.Reset();
  }

  std::list<Socket> sockets_;  // Changed under ForkLock.
};

}  // namespace larder
