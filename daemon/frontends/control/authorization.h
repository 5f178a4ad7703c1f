#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/status.h>
#include <pwd.h>

#include <array>
#include <string>

#include "daemon/clients/permissions.h"
#include "daemon/config/error.h"
#include "proto/text/format.h"

namespace larder {

// gRPC reports an adopted socket as "fd:N". A call keeps that descriptor open even after the caller
// disconnects, so N cannot have been reused. gRPC does not guarantee this, so a test verifies it.
inline std::optional<Peer> GetLocalPeer(const grpc::ServerContext& call) {
  constexpr std::string_view kPrefix = "fd:";
  const std::string address = call.peer();
  if (!address.starts_with(kPrefix)) return std::nullopt;
  return GetPeerCredentials(std::stoi(address.substr(kPrefix.size())));
}

inline std::string DescribeLocalPeer(const Peer& peer) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings;
  ::getpwuid_r(peer.uid, &entry, strings.data(), strings.size(), &found);
  return FormatText("{} (uid {}, pid {})", found != nullptr ? entry.pw_name : "a user", peer.uid,
                    peer.pid);
}

// Checks that the caller has the `required` permission, and sets `caller_name` for the log.
inline grpc::Status AuthorizeCall(const grpc::ServerContext& call, Permission required,
                                  const AccessGroups& groups, std::string& caller_name) {
  if (const std::optional<Peer> peer = GetLocalPeer(call)) {
    if (GetPermission(*peer, groups) < required) {
      return {grpc::StatusCode::PERMISSION_DENIED,
              DescribePermissionDenial(*peer, required, groups)};
    }
    caller_name = DescribeLocalPeer(*peer);
    return grpc::Status::OK;
  }
  // The TLS handshake has already verified any certificate seen here.
  if (const auto tls = call.auth_context(); tls != nullptr && tls->IsPeerAuthenticated()) {
    const grpc::string_ref name = tls->GetPeerIdentity().at(0);
    caller_name = FormatText("the holder of certificate {} at {}",
                             QuoteExcerpt({name.data(), name.size()}), call.peer());
    return grpc::Status::OK;
  }
  return {grpc::StatusCode::UNAUTHENTICATED,
          "the certificate has no identity; set a common name or a subject alternative name"};
}

}  // namespace larder
