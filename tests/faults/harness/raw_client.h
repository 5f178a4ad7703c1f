#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "proto/base/mapping.h"
#include "proto/ipc/channel.h"
#include "proto/ipc/handshake.h"

namespace larder::test {

// A connection to data.sock without liblarder, for tests that violate the protocol.
class RawClient {
 public:
  // Connects without a handshake. Throws std::system_error.
  explicit RawClient(const std::filesystem::path& dir);

  // Sends the first packet. Returns the response, or nullopt if the daemon closes the connection.
  std::optional<HandshakeResponse> SendHandshake(const HandshakeRequest& request);
  std::optional<HandshakeResponse> SendHandshake(std::span<const std::byte> packet,
                                                 std::span<const int> fds);

  int channel_fd() const { return channel_file_.get(); }
  Channel& channel() const { return *channel_.data<Channel>(); }
  // A descriptor from the handshake response.
  int fd(HandshakeFd index) const { return fds_.at(index).get(); }

  int socket() const { return socket_.get(); }
  void NotifyDaemon() const;
  // Returns whether the daemon closes the connection within kTestTimeout.
  [[nodiscard]] bool WaitForDisconnect() const;

 private:
  UniqueFd socket_;
  UniqueFd channel_file_;
  Mapping channel_;
  std::vector<UniqueFd> fds_;
};

// Returns whether `socket` reports one of `events`, or POLLHUP, within kTestTimeout.
[[nodiscard]] bool WaitForSocket(int socket, short events);

}  // namespace larder::test
