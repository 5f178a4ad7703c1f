#include "tests/daemon/frontends/upstream/scripted_server.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <stdexcept>

#include "proto/base/unix_socket.h"
#include "tests/support/wait_until.h"

namespace larder::test {
namespace {

constexpr std::string_view kHelloReply = "%2\r\n+mode\r\n+standalone\r\n+role\r\n+master\r\n";

void WaitUntilReadable(int socket) {
  pollfd poll_entry{socket, POLLIN};
  if (::poll(&poll_entry, 1, kTestTimeout.count()) != 1)
    throw std::runtime_error("timeout waiting for the daemon");
}

}  // namespace

ScriptedServer::ScriptedServer() : listener_(ListenOnSocket(socket_, SOCK_STREAM)) {}

void ScriptedServer::Accept() {
  WaitUntilReadable(listener_.get());
  connection_ = UniqueFd(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  received_.clear();
}

void ScriptedServer::AcceptAndHandshake() {
  Accept();
  ReadUntil("TRACKING");
  Send(std::string(kHelloReply) + "+OK\r\n");
  ReadUntil("HELLO");
  Send("$0\r\n\r\n" + std::string(kHelloReply));  // INFO, then HELLO.
}

void ScriptedServer::AcceptWriteAndReadUntil(std::string_view text) {
  UniqueFd tracking_connection = std::move(connection_);
  Accept();
  ReadUntil("HELLO");
  Send(kHelloReply);
  ReadUntil(text);
  write_connection_ = std::exchange(connection_, std::move(tracking_connection));
  received_.clear();
}

void ScriptedServer::ReadUntil(std::string_view text) {
  while (!received_.contains(text)) {
    WaitUntilReadable(connection_.get());
    std::array<char, 4096> bytes;
    const ssize_t size = ::recv(connection_.get(), bytes.data(), bytes.size(), 0);
    if (size <= 0) throw std::runtime_error("the daemon closed the connection");
    received_.append(bytes.data(), size);
  }
  received_.erase(0, received_.find(text) + text.size());
}

void ScriptedServer::Send(std::string_view bytes) {
  if (::send(connection_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) < 0) {
    ThrowErrno("cannot write to the daemon");
  }
}

}  // namespace larder::test
