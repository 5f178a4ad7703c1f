// Parses command arguments as Redis does, with the same error messages.
#pragma once

#include <cctype>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "daemon/store/integer.h"

namespace larder::resp {

// Index 0 is the command name.
using Arguments = std::span<const std::string_view>;

// Thrown by a command before it changes any state. `message` replaces its reply.
struct CommandError {
  std::string message;  // Starts with a code, such as "ERR".
};

inline constexpr const char* kSyntaxError = "ERR syntax error";
inline constexpr const char* kNotAnInteger = "ERR value is not an integer or out of range";

inline CommandError MakeArityError(std::string_view command_name) {
  return {"ERR wrong number of arguments for '" + std::string(command_name) + "' command"};
}

// Case-insensitive comparison. `keyword` must be in lower case.
inline bool MatchesKeyword(std::string_view arg, std::string_view keyword) {
  if (arg.size() != keyword.size()) return false;
  for (std::size_t i = 0; i < arg.size(); ++i) {
    if ((arg[i] >= 'A' && arg[i] <= 'Z' ? arg[i] - 'A' + 'a' : arg[i]) != keyword[i]) {
      return false;
    }
  }
  return true;
}

// Truncates `argument` at `max_bytes` or its first NUL, for quoting in an error message.
inline constexpr std::size_t kMaxQuotedArgumentBytes = 128;

inline std::string_view TruncateArgument(std::string_view argument,
                                         std::size_t max_bytes = kMaxQuotedArgumentBytes) {
  argument = argument.substr(0, max_bytes);
  return argument.substr(0, argument.find('\0'));
}

inline std::string ToUpperCase(std::string_view name) {
  std::string upper(name);
  for (char& letter : upper) letter = std::toupper(static_cast<unsigned char>(letter));
  return upper;
}

inline std::int64_t ToInteger(std::string_view argument,
                              const char* error_message = kNotAnInteger) {
  const std::optional<std::int64_t> number =
      ParseInteger(argument.substr(0, sizeof "-9223372036854775808"));
  if (!number) throw CommandError{error_message};
  return *number;
}

// Throws CommandError unless `argument` is 0, the only database index.
inline void RequireDatabaseZero(std::string_view argument) {
  if (ToInteger(argument) != 0) throw CommandError{"ERR DB index is out of range"};
}

class OptionParser {
 public:
  explicit OptionParser(Arguments args) : args_(args) {}

  bool empty() const { return args_.empty(); }
  // Consumes the next argument if it matches `keyword`.
  bool Accept(std::string_view keyword) {
    const bool found = !empty() && MatchesKeyword(args_.front(), keyword);
    if (found) args_ = args_.subspan(1);
    return found;
  }

  // Consumes the next argument. Throws a syntax error if there is none.
  std::string_view TakeArgument() {
    if (empty()) throw CommandError{kSyntaxError};
    const std::string_view argument = args_.front();
    args_ = args_.subspan(1);
    return argument;
  }

 private:
  Arguments args_;
};

// Accepts no option, SYNC or ASYNC, which are equivalent here. Otherwise throws CommandError.
inline void RequireFlushMode(OptionParser options) {
  if (!options.Accept("async")) options.Accept("sync");
  if (!options.empty()) throw CommandError{kSyntaxError};
}

}  // namespace larder::resp
