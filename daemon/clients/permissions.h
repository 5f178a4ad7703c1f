// The credentials and permissions of a unix socket's peer.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace larder {

// Each permission includes the ones before it.
enum class Permission : std::uint8_t { kNone, kRead, kWrite, kAdmin };

// The credentials a process had when it connected.
struct Peer {
  pid_t pid = 0;  // In the daemon's PID namespace, or 0 if invisible from it. For display only.
  uid_t uid = 0;
  std::vector<gid_t> groups;  // Primary and supplementary.
};

struct AccessGroups {
  std::optional<gid_t> read;
  std::optional<gid_t> write;
  std::optional<gid_t> admin;

  bool operator==(const AccessGroups&) const = default;
};

// Throws std::runtime_error if the kernel's peer credentials are unavailable or ambiguous.
void CheckPeerCredentials();

// nullopt if the kernel reports no credentials for the peer of `socket`.
std::optional<Peer> GetPeerCredentials(int socket);

// Root and the daemon's own user have kAdmin.
Permission GetPermission(const Peer& peer, const AccessGroups& groups);

// The cause and the remedy for a `peer` that lacks `required`.
std::string DescribePermissionDenial(const Peer& peer, Permission required,
                                     const AccessGroups& groups);

}  // namespace larder
