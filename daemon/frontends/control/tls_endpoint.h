#pragma once

#include <optional>
#include <string>

#include "daemon/config/error.h"
#include "daemon/config/files.h"
#include "daemon/config/settings.h"
#include "proto/net/tls.h"
#include "proto/text/format.h"

namespace larder {

// The TCP address of the control plane, and its credentials in PEM format.
struct TlsEndpoint {
  std::string address;  // Such as "127.0.0.1:7400" or "[::1]:7400".
  std::string certificate_chain;
  std::string private_key;
  std::string client_ca_certificates;
};

// Returns nullopt if control-port is 0. Throws ConfigError if a file is missing or invalid.
inline std::optional<TlsEndpoint> LoadTlsEndpoint(const Settings& settings) {
  if (settings.control_port == 0) return std::nullopt;

  const auto read_file = [&](std::string_view setting, std::string& path) {
    path = GetSetting(setting).GetValue(settings);
    if (!path.empty()) return ReadSmallFile(path);
    throw ConfigError(
        settings.GetSourceLocation("control-port"),
        FormatText("control-port needs mutual TLS; set {} to a PEM file, or control-port to 0",
                   setting));
  };
  const bool ipv6 = settings.control_bind.contains(':');
  net::TlsFiles files;
  TlsEndpoint endpoint{
      .address =
          FormatText("{}:{}", ipv6 ? "[" + settings.control_bind + "]" : settings.control_bind,
                     settings.control_port),
      .certificate_chain = read_file("control-tls-cert-file", files.cert_file),
      .private_key = read_file("control-tls-key-file", files.key_file),
      .client_ca_certificates = read_file("control-tls-ca-file", files.ca_file)};
  // gRPC reports only that it failed to start, so the files are validated here.
  const auto context = net::CreateTlsContext(files);
  if (context) return endpoint;
  const auto& [option, path, problem] = context.error();
  const std::string setting = FormatText("control-{}", option);
  throw ConfigError(settings.GetSourceLocation(setting),
                    FormatText("{} cannot be {}: {}", setting, QuoteExcerpt(path), problem));
}

}  // namespace larder
