#include "client/operations/destroy.h"

#include "client/cli/commands/commands.h"

namespace larder::cli {

void AddDestroy(Command& program, const GlobalOptions& globals) {
  program.AddSubcommand("destroy", "Remove a stopped cache's entries and memory", kOperationGroup)
      .SetAction([&] {
        const bool destroyed = GetValueOrThrow(DestroyCache(globals.dir()));
        const std::string outcome = destroyed ? "Removed the cache of " : "There is no cache for ";
        globals.output().PrintResult(outcome + Escape(globals.dir().string()),
                                     {Field::MakeBoolean("destroyed", destroyed)});
        return ExitCode::kSuccess;
      });
}

}  // namespace larder::cli
