#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>

#include <string>

#include "proto/base/unique_fd.h"

namespace larder::test {

// A loopback port bound with SO_REUSEADDR: the kernel will not assign it, but a server can use it.
class ReservedPort {
 public:
  ReservedPort() {
    const int on = 1;
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    auto* address = reinterpret_cast<sockaddr*>(&address_);
    socklen_t size = sizeof address_;
    if (::bind(socket_.get(), address, size) != 0 ||
        ::getsockname(socket_.get(), address, &size) != 0) {
      ThrowErrno("cannot reserve a port");
    }
  }

  std::uint16_t number() const { return ntohs(address_.sin_port); }
  std::string text() const { return std::to_string(number()); }

 private:
  UniqueFd socket_{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  sockaddr_in address_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

}  // namespace larder::test
