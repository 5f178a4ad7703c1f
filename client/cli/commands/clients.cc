#include "client/cli/commands/commands.h"
#include "client/cli/control.h"

namespace larder::cli {
namespace {

ExitCode RunClients(const GlobalOptions& globals) {
  const v1::ListClientsResponse response = ControlClient(globals).Call(&ControlStub::ListClients);
  std::vector<Record> rows;
  for (const v1::Client& client : response.clients()) {
    rows.push_back({
        Field::MakeCount("id", client.id()),
        Field::MakeCount("pid", client.pid()),
        Field::MakeCount("uid", client.uid()),
        Field::MakeBoolean("may_write", client.may_write()),
        Field::MakeDuration("connected", std::chrono::seconds(client.connected_seconds())),
        Field::MakeCount("hits", client.hits()),
        Field::MakeCount("misses", client.misses()),
        Field::MakeCount("writes", client.writes()),
    });
  }
  if (rows.empty() && !globals.json && IsOutputTerminal()) Print("No client is connected.\n");
  globals.output().PrintTable(rows);
  return ExitCode::kSuccess;
}

}  // namespace

void AddClients(Command& program, const GlobalOptions& globals) {
  program.AddSubcommand("clients", "List the connected processes", kOperationGroup).SetAction([&] {
    return RunClients(globals);
  });
}

}  // namespace larder::cli
