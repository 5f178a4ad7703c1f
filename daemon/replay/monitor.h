// The output of Redis's MONITOR command, whose lines are such as
//   1700000000.123456 [0 127.0.0.1:50000] "GET" "user:7"
#pragma once

#include <cstdint>
#include <expected>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "proto/base/limits.h"

namespace larder::replay {

// A line contains the command's values, in which a byte takes up to four characters.
inline constexpr std::size_t kMaxMonitorLineBytes = 4 * kMaxValueBytes + kMiB;

// Keys outside database 0 have a suffix of a NUL and the database's number.
struct MonitorCommand {
  std::string name;  // In lower case.
  std::vector<std::string> read_keys;
  std::vector<std::pair<std::string, std::uint32_t>> value_sizes;  // By written key.
};

// Whether `line` starts with MONITOR's timestamp, database number and client address.
bool IsMonitorLine(std::string_view line);

// The error gives the cause and the remedy.
std::expected<MonitorCommand, std::string> ParseMonitorLine(std::string_view line);

}  // namespace larder::replay
