// One packet in each direction on data.sock, a SOCK_SEQPACKET socket. Afterwards the client sends
// only wake-up bytes, and each side detects the other's exit when the socket closes.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "proto/segment/segment.h"

namespace larder {

// The version of HandshakeRequest, HandshakeResponse, their descriptors and InstanceFile.
inline constexpr std::uint32_t kHandshakeVersion = 2;
// The version of Channel and of the requests in its ring.
inline constexpr std::uint32_t kRingVersion = 2;

// A client and a daemon must agree on all three. Only `layout` applies to a stored segment.
struct Versions {
  std::uint32_t handshake = kHandshakeVersion;  // If it differs, the others are meaningless.
  std::uint32_t ring = kRingVersion;
  std::uint32_t layout = kLayoutVersion;

  bool operator==(const Versions&) const = default;
};

// Sent with the descriptor of a new Channel.
struct HandshakeRequest {
  // In both messages, `magic` and `versions.handshake` have the same offsets in every version.
  std::uint64_t magic = kSegmentMagic;
  Versions versions;
  std::uint32_t requests_write_access = 0;
  // Initial values of the channel's counters.
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
};

inline constexpr const char* kOpenedReadOnlyMessage =
    "this client was opened read-only; open another without that option to write";

enum class HandshakeStatus : std::uint32_t { kReadWrite, kReadOnly, kDenied, kIncompatible, kBusy };

// The order of the descriptors sent to an accepted client. kPinsFd is a separate open file
// description of the segment, which the client may lack the permission to open itself.
enum HandshakeFd : std::uint8_t {
  kSegmentFd,
  kAccessWordsFd,
  kInstanceFd,
  kPinsFd,
  kHandshakeFdCount
};

struct HandshakeResponse {
  std::uint64_t magic = kSegmentMagic;
  Versions versions;
  HandshakeStatus status = HandshakeStatus::kDenied;
  std::uint64_t instance = 0;
  std::uint64_t segment_id = 0;
  std::int64_t monotonic_ns = 0;   // Gives the offset between time namespaces.
  std::array<char, 512> reason{};  // Why `status` is not kReadWrite. Null-terminated.
  MirrorScope mirror_scope;
};

// Names the first version in which `peer` differs from this program, with both numbers.
inline std::string DescribeVersionMismatch(const Versions& peer) {
  const auto describe = [](const std::string& name, std::uint32_t peer_version,
                           std::uint32_t own_version) {
    return name + " version " + std::to_string(peer_version) + " but this program uses version " +
           std::to_string(own_version) + "; use liblarder and larderd of the same release";
  };
  if (peer.handshake == kHandshakeVersion) {
    if (peer.ring != kRingVersion) return describe("ring", peer.ring, kRingVersion);
    if (peer.layout != kLayoutVersion) return describe("layout", peer.layout, kLayoutVersion);
  }
  return describe("handshake", peer.handshake, kHandshakeVersion);
}

}  // namespace larder
