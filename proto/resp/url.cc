#include "proto/resp/url.h"

#include <algorithm>
#include <cctype>
#include <stdexcept>

#include "proto/base/parsing.h"

namespace larder::resp {
namespace {

constexpr std::size_t kNoPosition = std::string_view::npos;

[[noreturn]] void ThrowInvalidUrl(const std::string& problem) {
  throw std::invalid_argument("the URL " + problem +
                              "; write redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], rediss:// for "
                              "TLS, or unix:///PATH[?db=DB]");
}

template <typename Number>
Number ParseUrlNumber(std::string_view text, const char* field, int base = 10) {
  const std::optional<Number> number = ParseNumber<Number>(text, base);
  if (!number) ThrowInvalidUrl(std::string("has an invalid ") + field);
  return *number;
}

std::string PercentDecode(std::string_view text) {
  constexpr const char* kFieldName = "escape (a % itself is %25)";
  std::string bytes;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '%') {
      bytes += text[i];
      continue;
    }
    if (i + 2 >= text.size()) ThrowInvalidUrl(std::string("has an invalid ") + kFieldName);
    bytes +=
        static_cast<char>(ParseUrlNumber<unsigned char>(text.substr(i + 1, 2), kFieldName, 16));
    i += 2;
  }
  return bytes;
}

// Removes what follows `separator` from `text`, and returns it.
std::string_view SplitOffSuffix(std::string_view& text, char separator) {
  const std::size_t position = text.find(separator);
  const std::string_view suffix = position == kNoPosition ? "" : text.substr(position + 1);
  text = text.substr(0, position);
  return suffix;
}

// As in redis-cli, `text` without a colon is the password.
void ParseCredentials(std::string_view text, Url& url) {
  const std::size_t colon = text.find(':');
  if (colon != kNoPosition) url.user = PercentDecode(text.substr(0, colon));
  url.password = PercentDecode(text.substr(colon + 1));
}

void ParseHost(std::string_view text, Url& url) {
  std::string_view port;
  if (text.starts_with('[')) {
    if (!text.contains(']')) ThrowInvalidUrl("has an invalid host");
    std::string_view rest = SplitOffSuffix(text, ']');
    text.remove_prefix(1);
    port = SplitOffSuffix(rest, ':');
    if (!rest.empty()) ThrowInvalidUrl("has an invalid host");
  } else {
    port = SplitOffSuffix(text, ':');
  }
  if (!text.empty()) url.host = text;
  if (!port.empty()) url.port = ParseUrlNumber<std::uint16_t>(port, "port");
}

}  // namespace

std::string Url::FormatAddress() const {
  if (!socket_path.empty()) return socket_path;
  return (host.contains(':') ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

Url ParseUrl(std::string_view text) {
  if (text.empty()) ThrowInvalidUrl("is empty");
  if (text.starts_with('/') || text.starts_with("./")) return {.socket_path = std::string(text)};
  std::string scheme = "redis";
  if (const std::size_t end = text.find("://"); end != kNoPosition) {
    scheme = text.substr(0, end);
    for (char& letter : scheme) letter = std::tolower(static_cast<unsigned char>(letter));
    text.remove_prefix(end + 3);
  }
  Url url{.tls = scheme == "rediss" || scheme == "valkeys"};
  const bool is_unix = scheme == "unix" || scheme == "redis+unix";
  if (!is_unix && !url.tls && scheme != "redis" && scheme != "valkey") {
    ThrowInvalidUrl("has an invalid scheme");
  }

  // Passwords often contain an unescaped @, so the last one is the delimiter.
  const std::size_t at_sign_index =
      is_unix ? text.substr(0, text.find('/')).rfind('@') : text.rfind('@');
  if (at_sign_index != kNoPosition) ParseCredentials(text.substr(0, at_sign_index), url);
  text.remove_prefix(at_sign_index + 1);

  const std::string_view query = SplitOffSuffix(text, '?');
  if (!query.empty() && !query.starts_with("db=")) ThrowInvalidUrl("has an option other than db");
  std::string_view database = query.substr(std::min<std::size_t>(query.size(), 3));
  if (is_unix) {
    if (text.empty()) ThrowInvalidUrl("has no path");
    url.socket_path = PercentDecode(text);
  } else {
    if (const std::string_view path = SplitOffSuffix(text, '/'); !path.empty()) database = path;
    ParseHost(text, url);
  }
  if (!database.empty()) url.database = ParseUrlNumber<std::uint32_t>(database, "database number");
  return url;
}

}  // namespace larder::resp
