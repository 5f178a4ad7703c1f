#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace larder::resp {

// A Redis server's address and credentials.
struct Url {
  std::string socket_path;  // If empty, `host` and `port` apply.
  std::string host = "localhost";
  std::uint16_t port = 6379;
  bool tls = false;
  std::string user;
  std::string password;
  std::uint32_t database = 0;

  // Omits the credentials, so it is safe to log.
  std::string FormatAddress() const;
};

// Parses redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], rediss:// for TLS, valkey:// and valkeys://,
// unix://[[USER]:PASSWORD@]/PATH[?db=DB], a bare HOST[:PORT] or a bare /PATH. Throws
// std::invalid_argument, whose message contains no part of `text`.
Url ParseUrl(std::string_view text);

}  // namespace larder::resp
