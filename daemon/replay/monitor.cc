#include "daemon/replay/monitor.h"

#include <algorithm>
#include <array>
#include <optional>

#include "daemon/config/error.h"
#include "daemon/config/syntax.h"
#include "proto/text/format.h"

namespace larder::replay {
namespace {

// Commands whose first argument is a key that they look up. EXISTS, TTL and TYPE are omitted
// because they do not count as an access for eviction.
constexpr auto kSingleKeyReads = std::to_array<std::string_view>({"get",
                                                                  "getex",
                                                                  "getdel",
                                                                  "getset",
                                                                  "getrange",
                                                                  "getbit",
                                                                  "strlen",
                                                                  "bitcount",
                                                                  "incr",
                                                                  "incrby",
                                                                  "incrbyfloat",
                                                                  "decr",
                                                                  "decrby",
                                                                  "hget",
                                                                  "hgetall",
                                                                  "hgetex",
                                                                  "hmget",
                                                                  "hexists",
                                                                  "hkeys",
                                                                  "hvals",
                                                                  "hlen",
                                                                  "lindex",
                                                                  "llen",
                                                                  "lrange",
                                                                  "scard",
                                                                  "sismember",
                                                                  "smismember",
                                                                  "smembers",
                                                                  "srandmember",
                                                                  "zcard",
                                                                  "zcount",
                                                                  "zrange",
                                                                  "zrangebylex",
                                                                  "zrangebyscore",
                                                                  "zrank",
                                                                  "zrevrange",
                                                                  "zrevrangebyscore",
                                                                  "zrevrank",
                                                                  "zscore",
                                                                  "zmscore",
                                                                  "json.get"});

struct LineParts {
  std::string_view database;
  std::string_view arguments;
};

// Removes a nonempty run of digits and then `terminator` from `text`, and returns the digits.
std::optional<std::string_view> ConsumeNumber(std::string_view& text, std::string_view terminator) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  if (digits.empty() || !text.substr(digits.size()).starts_with(terminator)) return std::nullopt;
  text.remove_prefix(digits.size() + terminator.size());
  return digits;
}

std::optional<LineParts> SplitLine(std::string_view line) {
  // A capture of the socket itself has RESP's marker for a simple string.
  if (line.starts_with('+')) line.remove_prefix(1);
  if (!ConsumeNumber(line, ".") || !ConsumeNumber(line, " [")) return std::nullopt;
  const std::optional<std::string_view> database = ConsumeNumber(line, " ");
  // An IPv6 address contains brackets too.
  const std::size_t address_end = line.find("] \"");
  if (!database || address_end == std::string_view::npos) return std::nullopt;
  return LineParts{*database, line.substr(address_end + 1)};
}

MonitorCommand ClassifyCommand(const std::vector<std::string>& arguments,
                               std::string_view database) {
  MonitorCommand command{.name = ToLowerCase(arguments.front())};
  const auto get_key = [&](std::size_t index) {
    return database == "0" ? arguments[index] : (arguments[index] + '\0').append(database);
  };
  const auto add_read = [&](std::size_t key_index) {
    if (key_index < arguments.size()) command.read_keys.push_back(get_key(key_index));
  };
  const auto add_write = [&](std::size_t key_index, std::size_t value_index) {
    if (value_index >= arguments.size()) return;
    command.value_sizes.emplace_back(
        get_key(key_index), std::min<std::size_t>(arguments[value_index].size(), kMaxValueBytes));
  };

  const std::string& name = command.name;
  if (std::ranges::contains(kSingleKeyReads, name)) add_read(1);
  if (name == "mget") {
    for (std::size_t index = 1; index < arguments.size(); ++index) add_read(index);
  } else if (name == "set" || name == "setnx" || name == "getset") {
    add_write(1, 2);
  } else if (name == "setex" || name == "psetex") {
    add_write(1, 3);
  } else if (name == "mset" || name == "msetnx") {
    for (std::size_t index = 1; index < arguments.size(); index += 2) add_write(index, index + 1);
  }
  return command;
}

}  // namespace

bool IsMonitorLine(std::string_view line) { return SplitLine(line).has_value(); }

std::expected<MonitorCommand, std::string> ParseMonitorLine(std::string_view line) {
  const std::optional<LineParts> parts = SplitLine(line);
  if (!parts) {
    return std::unexpected(
        FormatText("{} is not a line of MONITOR output; delete it", QuoteExcerpt(line)));
  }
  try {
    return ClassifyCommand(SplitArguments(parts->arguments), parts->database);
  } catch (const ConfigError&) {
    return std::unexpected("its quotes are unbalanced, as in a truncated capture; delete the line");
  }
}

}  // namespace larder::replay
