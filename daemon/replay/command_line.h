#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/replay/capacity.h"
#include "daemon/replay/replay.h"
#include "daemon/replay/trace.h"

namespace larder::replay {

struct CommandLine {
  std::string trace;  // "-" is standard input.
  TraceFormat format;
  std::vector<Policy> policies;
  std::vector<RequestedCapacity> capacities;  // Of one unit. Empty for the defaults.
  ReplayOptions options;
  bool json = false;
  std::string svg;
};

// Returns nullopt after printing the help. Throws std::runtime_error on invalid arguments.
std::optional<CommandLine> ParseCommandLine(int argc, const char* const* argv);

}  // namespace larder::replay
