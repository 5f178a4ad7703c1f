// Command-line parsing shared by the daemon's executables. Header-only, so that only they compile
// CLI11.
#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "daemon/config/error.h"
#include "daemon/config/syntax.h"

namespace larder {

// The source location of an Assignment or a ConfigError that comes from a flag.
inline constexpr const char* kCommandLine = "command line";

[[noreturn]] inline void ThrowUsageError(const CLI::App& app, const std::string& message) {
  throw ConfigError(kCommandLine, message + "; see `" + app.get_name() + " --help`");
}

// Adds --NAME, whose values are appended to `flags` unchecked. It may be given only once, unless
// the caller changes its multi_option_policy.
inline CLI::Option* AddSettingFlag(CLI::App& app, const std::string& name, const std::string& help,
                                   std::vector<Assignment>& flags) {
  const auto append = [name, &flags](const CLI::results_t& values) {
    for (const std::string& value : values) flags.push_back({name, value, kCommandLine});
    return true;
  };
  return app.add_option("--" + name, CLI::callback_t(append), help)->ignore_case();
}

// Returns false after printing the help or the version. Throws ConfigError.
inline bool ParseFlags(CLI::App& app, int argc, const char* const* argv) {
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    app.exit(help_or_version);
    return false;
  } catch (const CLI::ParseError& error) {
    ThrowUsageError(app, error.what());
  }
  return true;
}

}  // namespace larder
