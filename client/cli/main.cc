#include <exception>
#include <stdexcept>
#include <utility>

#include "client/cli/commands/commands.h"
#include "proto/base/standard_streams.h"

namespace larder::cli {
namespace {

// Rejects an empty --dir, so that an unset shell variable does not select the default cache.
std::filesystem::path ParseDirectory(const std::string& text) {
  if (text.empty())
    throw std::invalid_argument("the name is empty; give a directory, or omit the option");
  return text;
}

ExitCode Run(std::vector<std::string> arguments) {
  GlobalOptions globals;
  Command program("larder", "Reads, writes and operates a Larder cache.");
  program.SetVersion("larder " LARDER_VERSION)
      .AddOption(
          "--dir", "DIR", ParseInto(globals.dir_option, ParseDirectory),
          FormatText("The runtime directory (default: $LARDER_DIR, or {})", kDefaultDirectory))
      .AddOption("--timeout", "DURATION", ParseInto(globals.timeout, ParseDuration),
                 FormatText("How long to wait for the daemon (default: {})",
                            FormatDuration(globals.timeout)))
      .AddFlag("--json", globals.json, "Print the result as JSON")
      .SetFooter(
          "Every command takes --dir, --timeout and --json. Durations: 250ms, 10s, 1h30m, 7d.\n"
          "Exit status: 0 on success, 1 on a miss or an unmet condition, 2 on an error.");
  for (const auto add_commands :
       {AddReads, AddSet, AddDelete, AddIncrement, AddExpireAndPersist, AddInspect, AddStats,
        AddTop, AddDoctor, AddAdvise, AddReplay, AddConfig, AddClients, AddFlush, AddDump,
        AddImport, AddDestroy}) {
    add_commands(program, globals);
  }
  const ExitCode exit_code = program.Run(std::move(arguments));
  FlushOutput();
  return exit_code;
}

}  // namespace
}  // namespace larder::cli

int main(int argc, char** argv) {
  try {
    larder::ReserveStandardStreams();
    return static_cast<int>(larder::cli::Run({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    larder::cli::PrintWarning(larder::cli::EscapeIfUnprintable(error.what()));
    return static_cast<int>(larder::cli::ExitCode::kError);
  }
}
