// Keys and prefixes are literal, but users of Redis's KEYS and SCAN type glob patterns. A key may
// contain any byte, so an argument is diagnosed only after it has matched no key.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "client/cli/output.h"
#include "client/cli/text.h"
#include "proto/text/display.h"
#include "proto/text/format.h"
#include "proto/text/glob_prefix.h"

namespace larder::cli {

// A backslash makes the next character literal.
inline bool HasWildcard(std::string_view pattern) {
  for (std::size_t i = 0; i < pattern.size(); i += pattern[i] == '\\' ? 2 : 1) {
    if (std::string_view("*?[").contains(pattern[i])) return true;
  }
  return false;
}

// Throws std::invalid_argument if `prefix` contains "*". Only warns of "?" and "[...]", which are
// common in keys that are URLs.
inline void DiagnoseUnmatchedPrefix(std::string_view prefix) {
  const bool has_character_class = prefix.find(']', prefix.find('[')) != std::string_view::npos;
  if (!prefix.contains('*') && !prefix.contains('?') && !has_character_class) return;
  const std::string message = DescribeGlobPrefix(prefix);
  if (prefix.contains('*')) throw std::invalid_argument(message);
  PrintWarning(message);
}

// Warns on standard error if `key` contains "*".
inline void DiagnoseMissingKey(std::string_view key) {
  if (!key.contains('*')) return;
  PrintWarning(
      FormatText("no key is named {}: a key is literal text, not a glob pattern; `larder scan "
                 "PREFIX` lists keys by prefix, and `larder flush PREFIX` deletes them",
                 Escape(key)));
}

// Warns on standard error that the Redis glob `pattern` matched no key. Suggests appending "*" if
// it has no wildcard.
inline void DiagnoseUnmatchedPattern(std::string_view pattern) {
  std::string message = "no key in the source matches the pattern " + QuoteBytes(pattern);
  if (!HasWildcard(pattern)) {
    message += "; to match a prefix, use --match " + QuoteBytes(std::string(pattern) + '*');
  }
  PrintWarning(message);
}

}  // namespace larder::cli
