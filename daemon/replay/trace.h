#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "daemon/replay/line_reader.h"

namespace larder::replay {

struct Request {
  std::uint32_t key_index;  // An index into Trace::keys.
  std::uint32_t value_size;
};

struct Trace {
  std::deque<std::string> keys;  // Distinct, in order of first appearance.
  std::vector<Request> requests;
  bool has_sizes = false;
  // How the input may have been misread, or what was omitted from it.
  std::vector<std::string> warnings;
};

struct TraceFormat {
  enum class Kind : std::uint8_t { kAuto, kLines, kCsv, kMonitor };

  // kAuto is MONITOR output if a line has its form, or else CSV if a header names the key column.
  Kind kind = Kind::kAuto;
  // Empty for any of the usual names.
  std::string key_column;
  std::string size_column;
  // For a key that has not been given a size.
  std::uint32_t value_size = 100;
};

// Throws std::runtime_error with the line number if the trace is malformed or has no requests.
Trace ReadTrace(LineReader& reader, const TraceFormat& format);

}  // namespace larder::replay
