#include <unistd.h>

#include "client/cli/commands/commands.h"
#include "client/cli/process.h"
#include "proto/base/unique_fd.h"

namespace larder::cli {
namespace {

// A replay links the store, so it is a separate executable in the same directory as this one.
[[noreturn]] void ExecReplay(const GlobalOptions& globals, std::vector<std::string> arguments) {
  const std::filesystem::path program = GetSiblingExecutable("larder-replay");
  if (globals.json) arguments.insert(arguments.begin(), "--json");
  arguments.insert(arguments.begin(), program);
  ::execv(program.c_str(), MakeArgv(arguments).data());
  ThrowErrno(
      FormatText("cannot run {}, which has to be installed beside larder", program.string()));
}

}  // namespace

void AddReplay(Command& program, const GlobalOptions& globals) {
  auto& arguments = program.CreateVariable<std::vector<std::string>>();
  program.AddSubcommand("replay", "Compare policies and sizes on a trace of keys", kOperationGroup)
      .AddPassthroughArguments(arguments)
      .SetAction([&]() -> ExitCode { ExecReplay(globals, arguments); });
}

}  // namespace larder::cli
