// The command table. Each file in commands/ defines one CommandGroup and its handlers.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>

#include "daemon/clients/permissions.h"
#include "daemon/config/syntax.h"
#include "daemon/frontends/resp/arguments.h"
#include "daemon/store/integer.h"
#include "proto/text/format.h"

namespace larder::resp {

class Call;

// The Redis version that HELLO and INFO report.
inline constexpr const char* kRedisVersion = "7.2.0";

// The indexes of the keys in a command's arguments. A negative `last` counts from the end.
struct KeyPositions {
  int first = 0;  // Zero if the command has no keys.
  int last = 0;
  int step = 0;
  bool has_key_count = false;  // The argument before `first` is the number of keys, not `last`.

  // Calls `visit` with the index of each key in `args`. An invalid key count selects no key.
  void ForEach(Arguments args, const auto& visit) const {
    const int end = GetLastIndex(args);
    for (int i = first; i != 0 && i <= end; i += step) visit(static_cast<std::size_t>(i));
  }

  int GetLastIndex(Arguments args) const {
    const auto argument_count = static_cast<int>(args.size());
    if (!has_key_count) return last < 0 ? argument_count + last : last;
    const std::int64_t key_count = ParseInteger(args[first - 1]).value_or(0);
    if (key_count < 1 || key_count > (argument_count - first) / step) return 0;
    return first + static_cast<int>(key_count - 1) * step;
  }
};
inline constexpr KeyPositions kNoKeys{};
inline constexpr KeyPositions kOneKey{1, 1, 1};
inline constexpr KeyPositions kTwoKeys{1, 2, 1};
inline constexpr KeyPositions kAllKeys{1, -1, 1};

enum CommandFlag : std::uint8_t {
  kAllocatesMemory = 1,  // It can fail with an OOM error.
  kNeverQueued = 2,      // It runs immediately, even after MULTI.
  kHasSubcommands = 4,
  kTtlPrecedesValue = 8,  // Otherwise a value in the arguments directly follows its key.
  kComparesDigest = 16,   // It accepts IFDEQ and IFDNE, which read the whole value.
  kHasSideEffect = 32,    // It needs only Permission::kRead, but changes state.
  kDeferredInTransaction =
      64,  // It releases the store mutex, or must stay in order with a command that does.
};

// In bytes. Empty if there is no value.
using ValueSize = std::optional<std::size_t>;

struct Command {
  std::string_view name;  // In lower case. A subcommand's is such as "config|get".
  int arity;              // The argument count, including the name. If negative, the minimum count.
  Permission permission;
  void (*handler)(Call&);
  KeyPositions keys = kNoKeys;
  std::uint8_t flags = 0;
  // For a command that derives its last key from its first: bounds the new size, given `old_size`.
  ValueSize (*predict_size)(Arguments args, ValueSize old_size) = nullptr;

  bool has_flag(CommandFlag flag) const { return (flags & flag) != 0; }
  // Whether its reply is its only effect, so that it may stop at any point.
  bool is_cancellable() const {
    return permission == Permission::kRead && !has_flag(kNeverQueued) && !has_flag(kHasSideEffect);
  }
  bool AcceptsArgumentCount(std::size_t count) const {
    return arity > 0 ? static_cast<int>(count) == arity : static_cast<int>(count) >= -arity;
  }
};

constexpr Command MakeParentCommand(std::string_view name) {
  return {name, -2, Permission::kRead, nullptr, kNoKeys, kHasSubcommands};
}

using CommandGroup = std::span<const Command>;
CommandGroup GetClientCommands();
CommandGroup GetConfigCommands();
CommandGroup GetCounterCommands();
CommandGroup GetInfoCommands();
CommandGroup GetKeyCommands();
CommandGroup GetLcsCommands();
CommandGroup GetRangeCommands();
CommandGroup GetServerCommands();
CommandGroup GetStringCommands();
CommandGroup GetTransactionCommands();
CommandGroup GetTtlCommands();

inline const std::map<std::string_view, const Command*>& GetAllCommands() {
  static const auto table = [] {
    std::map<std::string_view, const Command*> commands;
    for (const CommandGroup group :
         {GetClientCommands(), GetConfigCommands(), GetCounterCommands(), GetInfoCommands(),
          GetKeyCommands(), GetLcsCommands(), GetRangeCommands(), GetServerCommands(),
          GetStringCommands(), GetTransactionCommands(), GetTtlCommands()}) {
      for (const Command& command : group) commands[command.name] = &command;
    }
    return commands;
  }();
  return table;
}

// Returns the command or subcommand that `args` starts with, or null.
inline const Command* FindCommand(Arguments args) {
  constexpr std::size_t kMaxCommandNameBytes = 32;
  const std::string name = ToLowerCase(args[0].substr(0, kMaxCommandNameBytes));
  const auto& commands = GetAllCommands();
  const auto found = commands.find(name);
  if (found == commands.end() || name.contains('|')) return nullptr;
  if (!found->second->has_flag(kHasSubcommands) || args.size() == 1) return found->second;
  const auto subcommand =
      commands.find(name + '|' + ToLowerCase(args[1].substr(0, kMaxCommandNameBytes)));
  return subcommand == commands.end() ? nullptr : subcommand->second;
}

// Requires that FindCommand(args) is null.
inline CommandError MakeUnknownCommandError(Arguments args) {
  if (FindCommand(args.first(1)) != nullptr) {
    return {FormatText("ERR unknown subcommand '{}'. Try {} HELP.", TruncateArgument(args[1]),
                       ToUpperCase(args[0]))};
  }
  std::string quoted_args;
  for (const std::string_view argument : args.subspan(1)) {
    if (quoted_args.size() >= kMaxQuotedArgumentBytes) break;
    quoted_args += FormatText(
        "'{}' ", TruncateArgument(argument, kMaxQuotedArgumentBytes - quoted_args.size()));
  }
  return {FormatText("ERR unknown command '{}', with args beginning with: {}",
                     TruncateArgument(args[0]), quoted_args)};
}

void HandleHelp(Call& call);

}  // namespace larder::resp
