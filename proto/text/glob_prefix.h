#pragma once

#include <string>
#include <string_view>

#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder {

// The diagnostic for a key prefix that matched no key and contains a glob wildcard.
inline std::string DescribeGlobPrefix(std::string_view prefix) {
  prefix = prefix.substr(0, kMaxQuotedBytes);  // gRPC limits the size of a status message.
  const std::string_view literal_part = prefix.substr(0, prefix.find_first_of("*?["));
  return FormatText("no key starts with {}: a prefix is literal text, not a glob pattern; {}",
                    QuoteBytes(prefix),
                    literal_part.empty()
                        ? "it cannot start with a wildcard; without a prefix, every key is selected"
                        : "the part before the first wildcard is " + QuoteBytes(literal_part));
}

}  // namespace larder
