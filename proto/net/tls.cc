#include "proto/net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <system_error>

namespace larder::net {
namespace {

// Empties OpenSSL's error queue, whose first entry is the root cause.
std::unexpected<TlsFileError> TakeError(std::string_view option, const std::string& path,
                                        const char* expected_contents) {
  const unsigned long code = ::ERR_get_error();
  ::ERR_clear_error();
  const char* const reason = ::ERR_reason_error_string(code);
  const std::string cause =
      reason != nullptr ? reason : std::system_category().message(ERR_GET_REASON(code));
  return std::unexpected(
      TlsFileError{option, path, cause + "; use a readable PEM file with " + expected_contents});
}

}  // namespace

std::expected<TlsContext, TlsFileError> CreateTlsContext(const TlsFiles& files) {
  TlsContext context(::SSL_CTX_new(::TLS_method()), ::SSL_CTX_free);
  SSL_CTX* const tls = context.get();
  // The system's OpenSSL configuration may have set a higher minimum.
  if (SSL_CTX_get_min_proto_version(tls) < TLS1_2_VERSION) {
    SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
  }
  ::SSL_CTX_set_verify(tls, SSL_VERIFY_PEER, nullptr);
  // The default callback prompts for a passphrase on the terminal.
  ::SSL_CTX_set_default_passwd_cb(tls, [](char*, int, int, void*) { return -1; });
  if ((files.ca_file.empty() ? ::SSL_CTX_set_default_verify_paths(tls)
                             : ::SSL_CTX_load_verify_file(tls, files.ca_file.c_str())) != 1) {
    return TakeError("tls-ca-file", files.ca_file, "the CA certificates that sign the peer's");
  }
  if (files.cert_file.empty() && files.key_file.empty()) return context;
  if (::SSL_CTX_use_certificate_chain_file(tls, files.cert_file.c_str()) != 1) {
    return TakeError("tls-cert-file", files.cert_file, "this host's certificate chain");
  }
  if (::SSL_CTX_use_PrivateKey_file(tls, files.key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
      ::SSL_CTX_check_private_key(tls) != 1) {
    return TakeError("tls-key-file", files.key_file, "that certificate's key and no passphrase");
  }
  return context;
}

}  // namespace larder::net
