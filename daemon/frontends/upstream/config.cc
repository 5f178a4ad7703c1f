#include "daemon/frontends/upstream/config.h"

#include <cstdlib>

#include "daemon/config/error.h"
#include "daemon/config/files.h"
#include "daemon/config/resolve.h"
#include "daemon/log/log.h"
#include "proto/base/parsing.h"
#include "proto/text/format.h"

namespace larder::upstream {
namespace {

resp::Url ParseUpstreamUrl(const Settings& settings) {
  const std::string_view source_location = settings.GetSourceLocation("upstream");
  resp::Url url;
  try {
    url = resp::ParseUrl(settings.upstream.url);
  } catch (const std::invalid_argument& error) {
    throw ConfigError(source_location, FormatText("upstream is not usable: {}", error.what()));
  }
  if (!url.user.empty() || !url.password.empty()) {
    throw ConfigError(source_location,
                      "the upstream URL contains credentials, which any user could read from the "
                      "process list or the settings; use upstream-user and upstream-password-file");
  }
  return url;
}

std::filesystem::path FindPasswordFile(const UpstreamSettings& settings) {
  if (!settings.password_file.empty()) return std::filesystem::absolute(settings.password_file);
  const char* const directory = ::secure_getenv("CREDENTIALS_DIRECTORY");
  if (directory == nullptr) return {};
  const std::filesystem::path file = std::filesystem::path(directory) / "upstream-password";
  return std::filesystem::exists(file) ? file : std::filesystem::path();
}

net::TlsContext LoadTlsContext(const Settings& settings) {
  const UpstreamSettings& files = settings.upstream;
  const auto context =
      net::CreateTlsContext({files.tls_ca_file, files.tls_cert_file, files.tls_key_file});
  if (context) return *context;
  const auto& [option, path, problem] = context.error();
  const std::string setting = FormatText("upstream-{}", option);
  throw ConfigError(settings.GetSourceLocation(setting),
                    FormatText("cannot load {} {}: {}", setting, QuoteExcerpt(path), problem));
}

}  // namespace

std::string Config::ReadPassword() const {
  if (password_file.empty()) return {};
  std::string password = ReadSmallFile(password_file);
  if (password.starts_with(kByteOrderMark)) password.erase(0, kByteOrderMark.size());
  password.erase(password.find_last_not_of("\r\n") + 1);
  if (password.empty() || password.find_first_of(std::string_view("\r\n\0", 3)) != password.npos) {
    throw ConfigError(password_file.string(),
                      "the file must contain only the upstream's password, on one line of UTF-8");
  }
  return password;
}

std::optional<Config> LoadConfig(const Settings& settings) {
  const UpstreamSettings& upstream = settings.upstream;
  if (upstream.url.empty()) return std::nullopt;
  Config config{.url = ParseUpstreamUrl(settings),
                .scope = MakeMirrorScope(settings),
                .user = upstream.user,
                .password_file = FindPasswordFile(upstream),
                .max_stale_ms = upstream.max_stale.count(),
                .max_age_ms = upstream.max_age.count(),
                .timeout_ms = upstream.timeout.count()};
  if (config.ReadPassword().empty() && !config.user.empty()) {
    throw ConfigError(settings.GetSourceLocation("upstream-user"),
                      "upstream-user needs a password; set upstream-password-file, or pass the "
                      "systemd credential upstream-password");
  }
  if (settings.eviction.policy.ranking == Ranking::kNone) {
    LogWarning(
        "with maxmemory-policy noeviction, copies of upstream keys can fill the cache; "
        "volatile-lru evicts them and keeps local keys that have no TTL");
  }
  if (config.url.tls) {
    config.tls = LoadTlsContext(settings);
  } else if (!(upstream.tls_ca_file + upstream.tls_cert_file + upstream.tls_key_file).empty()) {
    throw ConfigError(settings.GetSourceLocation("upstream"),
                      "an upstream-tls file is set, but the URL does not use TLS; begin it with "
                      "rediss://");
  }
  return config;
}

}  // namespace larder::upstream
