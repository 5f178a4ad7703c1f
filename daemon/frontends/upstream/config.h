#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "daemon/config/settings.h"
#include "proto/net/tls.h"
#include "proto/resp/url.h"
#include "proto/segment/mirror.h"

namespace larder::upstream {

// The validated upstream settings, with their files loaded.
struct Config {
  resp::Url url;  // Without credentials.
  MirrorScope scope;
  std::string user;
  std::filesystem::path password_file;  // Empty for none.
  net::TlsContext tls;                  // Null for none.
  std::int64_t max_stale_ms = 0;
  std::int64_t max_age_ms = 0;
  std::int64_t timeout_ms = 0;

  // Read for each connection, so that a changed password needs no restart. Throws ConfigError.
  std::string ReadPassword() const;
};

// Returns nullopt if no upstream is set. Throws ConfigError, whose message contains no secret.
std::optional<Config> LoadConfig(const Settings& settings);

}  // namespace larder::upstream
