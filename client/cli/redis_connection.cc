#include "client/cli/redis_connection.h"

#include "proto/resp/writer.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder::cli {
namespace {

net::Endpoint CreateEndpoint(const resp::Url& url, const net::TlsFiles& tls_files) {
  net::Endpoint endpoint{url.socket_path, url.host, url.port};
  if (url.tls) {
    const auto context = net::CreateTlsContext(tls_files);
    if (!context) {
      const auto& [option, path, reason] = context.error();
      throw std::runtime_error(
          FormatText("cannot load --{} {}: {}", option, QuoteBytes(path), reason));
    }
    endpoint.tls = *context;
    endpoint.certificate_names = {url.host};
  } else if (!(tls_files.ca_file + tls_files.cert_file + tls_files.key_file).empty()) {
    throw std::runtime_error("a --tls option is set, but the URL has no TLS; use rediss://");
  }
  return endpoint;
}

}  // namespace

RedisConnection::RedisConnection(const resp::Url& url, std::chrono::milliseconds timeout,
                                 const net::TlsFiles& tls_files)
    : address_(url.FormatAddress()),
      timeout_(timeout),
      uses_tls_(url.tls),
      stream_(loop_.ConnectStream(CreateEndpoint(url, tls_files), *this)) {
  if (!url.user.empty()) {
    SendRequest({"AUTH", url.user, url.password});
  } else if (!url.password.empty()) {
    SendRequest({"AUTH", url.password});
  }
  if (url.database != 0) SendRequest({"SELECT", std::to_string(url.database)});
}

void RedisConnection::QueueRequest(Arguments arguments) {
  std::string request;
  resp::Writer(request).WriteRequest(arguments);
  stream_.SendBytes(request);
}

void RedisConnection::ThrowConnectionError(std::string_view reason) const {
  throw std::runtime_error(FormatText(
      "{} {}: {}; check the URL, the server, and {}",
      stream_.was_established() ? "lost the connection to" : "cannot connect to Redis at", address_,
      reason,
      uses_tls_ ? "--tls-ca-file, --tls-cert-file and --tls-key-file"
                : "whether it needs rediss://"));
}

resp::Value RedisConnection::ReceiveReply() {
  try {
    while (true) {
      if (std::optional<resp::Value> reply = parser_.ParseNext()) return std::move(*reply);
      if (close_reason_) ThrowConnectionError(*close_reason_);
      if (!loop_.RunOneHandler(timeout_) && !stream_.SkipAddress()) {
        ThrowConnectionError(FormatText("timed out after {} ms", timeout_.count()));
      }
    }
  } catch (const resp::ProtocolError&) {
    throw std::runtime_error(address_ + " sent a reply that is not valid RESP; check the URL");
  }
}

resp::Value RedisConnection::SendRequest(Arguments arguments) {
  QueueRequest(arguments);
  resp::Value reply = ReceiveReply();
  if (reply.type != resp::Type::kError) return reply;
  const std::string_view name = *arguments.begin();
  if (name != "AUTH" && !reply.text.starts_with("NOAUTH")) {
    throw std::runtime_error(FormatText("{} rejected {}: {}", address_, name, reply.text));
  }
  // A server without AUTH echoes the password in its error, so the text is truncated.
  throw std::runtime_error(
      FormatText("cannot log in to {}: {}; check the password in the URL or in $REDISCLI_AUTH",
                 address_, reply.text.substr(0, reply.text.find_first_of(".,"))));
}

}  // namespace larder::cli
