#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "proto/text/display.h"

namespace larder {

// Unusable settings. The message gives the source location, the cause and the remedy.
class ConfigError : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    kInvalid,   // A syntax error or an invalid value.
    kRejected,  // Valid, but this daemon or host cannot apply it.
  };

  // `source_location` is such as "larder.conf:7", or empty.
  ConfigError(std::string_view source_location, const std::string& message,
              Kind kind = Kind::kInvalid)
      : std::runtime_error(source_location.empty() ? message
                                                   : std::string(source_location) + ": " + message),
        kind_(kind) {}

  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

// Returns untrusted `input` quoted, escaped and truncated, for use in a message.
inline std::string QuoteExcerpt(std::string_view input) {
  return QuoteBytes(input.substr(0, kMaxQuotedBytes)) +
         (input.size() > kMaxQuotedBytes ? "..." : "");
}

}  // namespace larder
