// The config file's syntax, as pure functions of its text, independent of the settings table.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace larder {

// A name and a value, from a file, a flag or a request.
struct Assignment {
  std::string name;
  std::string value;
  std::string source_location;  // For messages: "larder.conf:7", "command line", or empty.
};

// An assignment in a file. Its name is in lower case, and its value unquoted.
struct Directive {
  Assignment assignment;
  // The value as written, including quotes, is the byte range [value_begin, value_end).
  std::size_t value_begin = 0;
  std::size_t value_end = 0;
};

inline constexpr std::string_view kInclude = "include";

// Several arguments after a name are joined by single spaces. Throws ConfigError.
std::vector<Directive> ParseDirectives(std::string_view text, std::string_view file_name);

// Changes the value on the last line that sets each name. If there is none, or an include after it
// might override it, appends a line. Every other byte is kept. Names are in lower case. Throws
// ConfigError if `text` cannot be parsed.
std::string RewriteDirectives(std::string text, std::string_view file_name,
                              const std::vector<Assignment>& changes);

// Splits `line` into arguments, unquoted and unescaped by Redis's rules. Throws ConfigError.
std::vector<std::string> SplitArguments(std::string_view line);

// Changes ASCII letters only.
std::string ToLowerCase(std::string_view text);

}  // namespace larder
