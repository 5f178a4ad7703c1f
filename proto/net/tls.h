#pragma once

#include <expected>
#include <memory>
#include <string>
#include <string_view>

struct ssl_ctx_st;

namespace larder::net {

using TlsContext = std::shared_ptr<ssl_ctx_st>;

// Paths of PEM files.
struct TlsFiles {
  std::string ca_file;    // If empty, the system's CA certificates or $SSL_CERT_FILE.
  std::string cert_file;  // If this and `key_file` are empty, no certificate is presented.
  std::string key_file;
};

struct TlsFileError {
  std::string_view option;  // "tls-ca-file", "tls-cert-file" or "tls-key-file".
  std::string path;
  std::string problem;  // The cause and the remedy.
};

// The context requires TLS 1.2 or later, and verifies the peer's certificate chain.
std::expected<TlsContext, TlsFileError> CreateTlsContext(const TlsFiles& files);

}  // namespace larder::net
