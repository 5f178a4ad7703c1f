#include "tests/faults/harness/raw_client.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <stdexcept>

#include "proto/base/unix_socket.h"
#include "proto/ipc/directory.h"
#include "tests/support/wait_until.h"

namespace larder::test {

RawClient::RawClient(const std::filesystem::path& dir)
    : socket_(ConnectToSocket(dir / kDataSocketName, SOCK_SEQPACKET)),
      channel_file_(CreateSealedFile("raw-channel", sizeof(Channel))),
      channel_(channel_file_.get(), sizeof(Channel), Mapping::Access::kReadWrite) {
  if (!socket_) ThrowErrno("cannot connect to " + dir.string());
}

std::optional<HandshakeResponse> RawClient::SendHandshake(const HandshakeRequest& request) {
  return SendHandshake(std::as_bytes(std::span(&request, 1)), std::array{channel_fd()});
}

std::optional<HandshakeResponse> RawClient::SendHandshake(std::span<const std::byte> packet,
                                                          std::span<const int> fds) {
  SendPacket(socket(), packet, fds);
  if (!WaitForSocket(socket(), POLLIN)) throw std::runtime_error("the handshake timed out");
  HandshakeResponse response;
  if (ReceivePacket(socket(), std::as_writable_bytes(std::span(&response, 1)), fds_) <= 0) {
    return std::nullopt;
  }
  return response;
}

void RawClient::NotifyDaemon() const { SendPacket(socket(), std::array{std::byte{0}}); }

bool RawClient::WaitForDisconnect() const { return WaitForSocket(socket(), POLLRDHUP); }

bool WaitForSocket(int socket, short events) {
  pollfd poll_fd{.fd = socket, .events = events};
  return ::poll(&poll_fd, 1, kTestTimeout.count()) > 0;
}

}  // namespace larder::test
