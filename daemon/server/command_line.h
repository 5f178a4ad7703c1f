#pragma once

#include <optional>

#include "daemon/config/resolve.h"

namespace larder {

struct CommandLine {
  SettingSources sources;
  bool check_only = false;
};

// Returns nullopt after printing --help or --version. Throws ConfigError.
std::optional<CommandLine> ParseCommandLine(int argc, const char* const* argv);

}  // namespace larder
