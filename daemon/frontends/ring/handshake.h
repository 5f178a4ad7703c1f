// The daemon's side of the handshake.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "daemon/clients/permissions.h"
#include "daemon/frontends/ring/ring_session.h"
#include "daemon/log/log.h"
#include "daemon/memory/segment_file.h"
#include "proto/base/clock.h"
#include "proto/base/unix_socket.h"
#include "proto/ipc/handshake.h"
#include "proto/text/format.h"

namespace larder {

// What the handshake sends to an accepted client.
struct ConnectionResources {
  const SegmentFile& segment;
  int instance_fd;  // Read-only.
  std::uint64_t instance;
  MirrorScope mirrored;
};

// False if the send fails while the client is connected. A disconnect is detected on its socket.
inline bool SendHandshakeResponse(int socket, HandshakeResponse response, std::string_view reason,
                                  std::span<const int> fds) {
  reason.copy(response.reason.data(), response.reason.size() - 1);
  return SendPacket(socket, std::as_bytes(std::span(&response, 1)), fds) || errno == EPIPE ||
         errno == ECONNRESET;
}

inline void RejectConnection(int socket, HandshakeStatus status, std::string_view reason) {
  LogDebug("rejected a client: {}", reason);
  SendHandshakeResponse(socket, {.status = status}, reason, {});
}

// Reads the HandshakeRequest of a peer with read permission and responds. Returns null if the
// connection should be closed.
inline std::unique_ptr<RingSession> AcceptHandshake(int socket, ClientInfo client,
                                                    const AccessGroups& groups,
                                                    const ConnectionResources& resources,
                                                    ClientRegistry& registry) {
  HandshakeRequest request{.magic = 0};
  std::vector<UniqueFd> fds;
  const ssize_t size = ReceivePacket(socket, std::as_writable_bytes(std::span(&request, 1)), fds);
  if (size <= 0) return nullptr;
  if (request.magic != kSegmentMagic || request.versions != Versions() || size != sizeof request) {
    RejectConnection(socket, HandshakeStatus::kIncompatible,
                     "the client uses " + DescribeVersionMismatch(request.versions));
    return nullptr;
  }
  if (fds.size() != 1 || !IsSealedFile(fds[0].get(), sizeof(Channel))) {
    RejectConnection(
        socket, HandshakeStatus::kBusy,
        "the daemon did not receive this client's ring; raise its limit on open files, and "
        "check that both are of one release");
    return nullptr;
  }

  fds.push_back(resources.segment.Reopen());
  if (!fds.back()) {
    RejectConnection(
        socket, HandshakeStatus::kBusy,
        FormatText("the daemon cannot reopen its segment ({}); raise its limit on open files, "
                   "and let it see /proc",
                   std::generic_category().message(errno)));
    return nullptr;
  }

  std::string reason;
  if (GetPermission(client.peer, groups) < Permission::kWrite) {
    reason = DescribePermissionDenial(client.peer, Permission::kWrite, groups);
  } else if (request.requests_write_access == 0) {
    reason = kOpenedReadOnlyMessage;
  }
  client.may_write = reason.empty();
  std::unique_ptr<RingSession> session;
  try {
    session =
        std::make_unique<RingSession>(socket, fds[0].get(), request, std::move(client), registry);
  } catch (const std::system_error& error) {
    RejectConnection(socket, HandshakeStatus::kBusy, FormatText("the daemon {}", error.what()));
    return nullptr;
  }

  std::array<int, kHandshakeFdCount> response_fds{};
  response_fds[kSegmentFd] = resources.segment.read_only_fd();
  response_fds[kAccessWordsFd] = resources.segment.words_fd();
  response_fds[kInstanceFd] = resources.instance_fd;
  response_fds[kPinsFd] = fds.back().get();
  const HandshakeResponse response{
      .status = session->may_write() ? HandshakeStatus::kReadWrite : HandshakeStatus::kReadOnly,
      .instance = resources.instance,
      .segment_id = resources.segment.id(),
      .monotonic_ns = ReadClockNs(),
      .mirror_scope = resources.mirrored};
  return SendHandshakeResponse(socket, response, reason, response_fds) ? std::move(session)
                                                                       : nullptr;
}

}  // namespace larder
