#include "daemon/clients/permissions.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>

#include "proto/base/unique_fd.h"
#include "proto/text/format.h"

namespace larder {
namespace {

// The id that the kernel reports for every user (`kind` "uid") or group ("gid") that has no mapping
// in this user namespace. nullopt if all have one.
std::optional<id_t> ReadUnmappedId(const std::string& kind) {
  std::ifstream map("/proc/self/" + kind + "_map");
  std::uint64_t mapped_count = 0;
  for (std::uint64_t inside = 0, outside = 0, count = 0; map >> inside >> outside >> count;) {
    mapped_count += count;
  }
  // A kernel without user namespaces has no such file.
  if (!map.is_open() || mapped_count >= UINT32_MAX) return std::nullopt;
  id_t overflow_id = 65534;
  std::ifstream("/proc/sys/kernel/overflow" + kind) >> overflow_id;
  return overflow_id;
}

}  // namespace

void CheckPeerCredentials() {
  if (ReadUnmappedId("uid") == ::geteuid()) {
    throw std::runtime_error(FormatText(
        "user {} also stands for every user that this user namespace does not map, and all of them "
        "would have the daemon's permissions; run larderd as another user",
        ::geteuid()));
  }
  std::array<int, 2> sockets{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
    ThrowErrno("cannot create a unix socket");
  }
  const UniqueFd local(sockets[0]);
  const UniqueFd remote(sockets[1]);
  if (!GetPeerCredentials(local.get())) {
    ThrowErrno(
        "this kernel does not report a client's user and groups (SO_PEERCRED, SO_PEERGROUPS) for "
        "permission checks; run larderd on Linux itself, not in a sandbox such as gVisor");
  }
}

std::optional<Peer> GetPeerCredentials(int socket) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) return std::nullopt;
  Peer peer{credentials.pid, credentials.uid};
  size = 0;
  while (::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, peer.groups.data(), &size) != 0) {
    if (errno != ERANGE) return std::nullopt;
    peer.groups.resize(size / sizeof(gid_t));
  }
  peer.groups.push_back(credentials.gid);
  // Any unmapped group reads as this one, so it grants nothing.
  static const std::optional<id_t> unmapped_gid = ReadUnmappedId("gid");
  if (unmapped_gid) std::erase(peer.groups, *unmapped_gid);
  return peer;
}

Permission GetPermission(const Peer& peer, const AccessGroups& groups) {
  const auto is_member = [&](std::optional<gid_t> group) {
    return group && std::ranges::contains(peer.groups, *group);
  };
  if (peer.uid == 0 || peer.uid == ::geteuid() || is_member(groups.admin))
    return Permission::kAdmin;
  if (is_member(groups.write)) return Permission::kWrite;
  return is_member(groups.read) ? Permission::kRead : Permission::kNone;
}

std::string DescribePermissionDenial(const Peer& peer, Permission required,
                                     const AccessGroups& groups) {
  const auto describe = [&](const char* action, const char* setting, std::optional<gid_t> group) {
    const std::string remedy =
        group ? FormatText("add that user to group {} (the {} setting) and restart the program",
                           *group, setting)
              : FormatText("set {} to one of that user's groups, or run as the daemon's user",
                           setting);
    return FormatText("permission denied: user {} may not {} this cache; {}", peer.uid, action,
                      remedy);
  };
  if (required == Permission::kAdmin) return describe("administer", "admin-group", groups.admin);
  if (required == Permission::kWrite) return describe("write to", "write-group", groups.write);
  return describe("read", "read-group", groups.read);
}

}  // namespace larder
