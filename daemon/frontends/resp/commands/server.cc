#include <array>

#include "daemon/frontends/resp/call.h"
#include "proto/base/clock.h"

namespace larder::resp {
namespace {

// One pass over the command table, in bytes copied.
constexpr std::size_t kWorkPerTableScan = 8 * kKiB;

std::vector<const Command*> GetSubcommands(std::string_view name) {
  std::vector<const Command*> commands;
  const std::string prefix = std::string(name) + '|';
  for (const auto& [full_name, command] : GetAllCommands()) {
    if (full_name.starts_with(prefix)) commands.push_back(command);
  }
  return commands;
}

std::vector<const Command*> GetTopLevelCommands() {
  std::vector<const Command*> commands;
  for (const auto& [name, command] : GetAllCommands()) {
    if (!name.contains('|')) commands.push_back(command);
  }
  return commands;
}

void WriteCommandInfo(Writer& reply, const Command& command) {
  std::vector<std::string_view> flags;
  if (command.permission == Permission::kWrite) flags.emplace_back("write");
  if (command.permission == Permission::kRead && command.keys.first != 0)
    flags.emplace_back("readonly");
  if (command.has_flag(kAllocatesMemory)) flags.emplace_back("denyoom");
  if (command.permission == Permission::kAdmin) flags.emplace_back("admin");
  if (command.keys.has_key_count) flags.emplace_back("movablekeys");

  reply.BeginArray(10);
  reply.WriteString(command.name);
  reply.WriteInteger(command.arity);
  reply.BeginSet(flags.size());
  for (const std::string_view flag : flags) reply.WriteStatus(flag);
  // No fixed range describes movable keys. Clients find them with COMMAND GETKEYS.
  const KeyPositions& keys = command.keys.has_key_count ? kNoKeys : command.keys;
  for (const int position : {keys.first, keys.last, keys.step}) reply.WriteInteger(position);
  // There are no ACL categories, tips or key specifications.
  for (int i = 0; i < 3; ++i) reply.BeginSet(0);
  const std::vector<const Command*> subcommands = GetSubcommands(command.name);
  reply.BeginArray(subcommands.size());
  for (const Command* subcommand : subcommands) WriteCommandInfo(reply, *subcommand);
}

// Also handles COMMAND without a subcommand.
void HandleCommandInfo(Call& call) {
  std::vector<const Command*> commands;
  for (std::size_t i = 2; i < call.args.size(); ++i) {
    call.RunUnlocked(kKiB, [&] { commands.push_back(FindCommand(call.args.subspan(i, 1))); });
  }
  if (commands.empty()) commands = GetTopLevelCommands();
  call.CheckReplySize(commands.size() * kKiB);
  call.reply.BeginArray(commands.size());
  for (const Command* command : commands) {
    call.RunUnlocked(kWorkPerTableScan, [&] {
      command != nullptr ? WriteCommandInfo(call.reply, *command) : call.reply.WriteNull();
    });
  }
}

void HandleCommandGetkeys(Call& call) {
  const Arguments request = call.args.subspan(2);
  const Command* command = FindCommand(request);
  if (command == nullptr) throw CommandError{"ERR Invalid command specified"};
  if (command->keys.first == 0) throw CommandError{"ERR The command has no key arguments"};
  if (!command->AcceptsArgumentCount(request.size())) {
    throw CommandError{"ERR Invalid number of arguments specified for command"};
  }
  std::vector<std::string_view> keys;
  command->keys.ForEach(request, [&](std::size_t index) { keys.push_back(request[index]); });
  if (keys.empty()) throw CommandError{"ERR Invalid arguments specified for command"};
  call.reply.BeginArray(keys.size());
  for (const std::string_view key : keys) {
    call.RunUnlocked(kCacheLine + key.size(), [&] { call.reply.WriteString(key); });
  }
}

void HandleCommandCount(Call& call) {
  call.RunUnlocked(kWorkPerTableScan,
                   [&] { call.reply.WriteInteger(GetTopLevelCommands().size()); });
}

void HandleCommandList(Call& call) {
  call.RunUnlocked(kWorkPerTableScan, [] {});
  call.reply.BeginArray(GetAllCommands().size());
  for (const auto& [name, command] : GetAllCommands()) call.reply.WriteString(name);
}

void HandleTime(Call& call) {
  const std::int64_t now_ns = ReadClockNs(CLOCK_REALTIME);
  call.reply.BeginArray(2);
  call.reply.WriteString(std::to_string(now_ns / kNsPerSecond));
  call.reply.WriteString(std::to_string(now_ns % kNsPerSecond / kNsPerUs));
}

void HandleRole(Call& call) {
  call.reply.BeginArray(3);
  call.reply.WriteString("master");
  call.reply.WriteInteger(0);
  call.reply.BeginArray(0);
}

// Also handles READONLY. Redis tools match this exact message.
[[noreturn]] void HandleCluster(Call& /*call*/) {
  throw CommandError{"ERR This instance has cluster support disabled"};
}

// Also handles FUNCTION FLUSH. A no-op for test harnesses, since no script can be loaded.
void HandleScriptFlush(Call& call) {
  RequireFlushMode(OptionParser(call.args.subspan(2)));
  call.reply.WriteOk();
}

using enum Permission;
constexpr auto kServerCommands = std::to_array<Command>({
    {"cluster", -2, kRead, HandleCluster},
    {"command", -1, kRead, HandleCommandInfo, kNoKeys, kHasSubcommands},
    {"command|count", 2, kRead, HandleCommandCount},
    {"command|getkeys", -3, kRead, HandleCommandGetkeys},
    {"command|help", 2, kRead, HandleHelp},
    {"command|info", -2, kRead, HandleCommandInfo},
    {"command|list", 2, kRead, HandleCommandList},
    MakeParentCommand("function"),
    {"function|flush", -2, kAdmin, HandleScriptFlush},
    {"function|help", 2, kRead, HandleHelp},
    {"readonly", 1, kRead, HandleCluster},
    {"role", 1, kRead, HandleRole},
    MakeParentCommand("script"),
    {"script|flush", -2, kAdmin, HandleScriptFlush},
    {"script|help", 2, kRead, HandleHelp},
    {"time", 1, kRead, HandleTime},
});

}  // namespace

CommandGroup GetServerCommands() { return kServerCommands; }

void HandleHelp(Call& call) {
  call.RunUnlocked(kWorkPerTableScan, [] {});
  const std::string_view name = call.command->name;
  const std::size_t separator = name.find('|');
  const std::vector<const Command*> subcommands = GetSubcommands(name.substr(0, separator));
  call.reply.BeginArray(1 + subcommands.size());
  call.reply.WriteStatus(ToUpperCase(name.substr(0, separator)) +
                         " <subcommand> [<arg> ...]. Subcommands are:");
  for (const Command* subcommand : subcommands)
    call.reply.WriteStatus(ToUpperCase(subcommand->name.substr(separator + 1)));
}

}  // namespace larder::resp
