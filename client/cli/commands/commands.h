// Each function adds subcommands to `program`. To add one, create a file in this directory, declare
// its function here, and list the function in main.cc. The includes are those that most
// subcommands need.
#pragma once

#include "client/cli/command.h"
#include "client/cli/global_options.h"
#include "client/cli/text.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder::cli {

// Headings in the help.
inline constexpr const char* kEntryGroup = "Entries";
inline constexpr const char* kOperationGroup = "Operation";

void AddReads(Command& program, const GlobalOptions& globals);
void AddSet(Command& program, const GlobalOptions& globals);
void AddDelete(Command& program, const GlobalOptions& globals);
void AddIncrement(Command& program, const GlobalOptions& globals);
void AddExpireAndPersist(Command& program, const GlobalOptions& globals);
void AddInspect(Command& program, const GlobalOptions& globals);
void AddStats(Command& program, const GlobalOptions& globals);
void AddAdvise(Command& program, const GlobalOptions& globals);
void AddReplay(Command& program, const GlobalOptions& globals);
void AddConfig(Command& program, const GlobalOptions& globals);
void AddClients(Command& program, const GlobalOptions& globals);
void AddFlush(Command& program, const GlobalOptions& globals);
void AddImport(Command& program, const GlobalOptions& globals);
void AddDestroy(Command& program, const GlobalOptions& globals);
void AddTop(Command& program, const GlobalOptions& globals);
void AddDoctor(Command& program, const GlobalOptions& globals);
void AddDump(Command& program, const GlobalOptions& globals);

}  // namespace larder::cli
