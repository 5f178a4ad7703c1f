#include <algorithm>
#include <array>

#include "daemon/config/error.h"
#include "daemon/config/size.h"
#include "daemon/frontends/resp/call.h"
#include "daemon/store/integer.h"
#include "proto/text/format.h"

namespace larder::resp {
namespace {

// The cost of matching one pattern against every name, in bytes copied.
constexpr std::size_t kWorkPerPattern = 16 * kKiB;

// Redis settings that tools query, and that have a fixed value here.
using FixedSetting = std::pair<std::string_view, std::string_view>;
constexpr auto kFixedSettings = std::to_array<FixedSetting>({
    {"appendonly", "no"},
    {"cluster-enabled", "no"},
    {"databases", "1"},
    {"maxclients", "4096"},
    {"notify-keyspace-events", ""},
    {"proto-max-bulk-len", "536870912"},
    {"save", ""},
    {"timeout", "0"},
});
static_assert(kMaxClients == 4096 && kMaxValueBytes == 536870912);

void HandleConfigGet(Call& call) {
  const Settings settings = call.registry.settings().Get();
  std::map<std::string_view, std::string> values(kFixedSettings.begin(), kFixedSettings.end());
  for (const Setting& setting : GetAllSettings()) {
    if (!setting.secret || call.session.permission == Permission::kAdmin) {
      values[setting.name] = setting.GetValue(settings);
    }
  }
  std::map<std::string_view, std::string> matches;
  for (const std::string_view argument : call.args.subspan(2)) {
    std::string lower_case;
    call.RunUnlocked(argument.size(), [&] { lower_case = ToLowerCase(argument); });
    GlobPattern pattern = call.CompilePattern(lower_case);
    call.RunUnlocked(kWorkPerPattern, [&] {
      for (const auto& entry : values) {
        if (pattern.Matches(entry.first)) matches.insert(entry);
      }
    });
  }
  call.reply.BeginMap(matches.size());
  for (const auto& [name, value] : matches) {
    call.reply.WriteString(name);
    call.reply.WriteString(value);
  }
}

CommandError MakeConfigSetError(std::string_view name, std::string_view cause) {
  return {FormatText("ERR CONFIG SET failed (possibly related to argument '{}') - {}",
                     TruncateArgument(name), cause)};
}

// Explains why `format` rejects `value`, with Redis's message if there is one.
std::string DescribeInvalidValue(const Setting::Format& format, std::string_view value) {
  if (!format.names.empty()) {
    return FormatText("argument(s) must be one of the following: {}",
                      JoinStrings(format.names, ", "));
  }
  if (format.range) {
    return ParseInteger(value) ? FormatText("argument must be between {} and {} inclusive",
                                            format.range->first, format.range->second)
                               : "argument couldn't be parsed into an integer";
  }
  if (format.placeholder == "SIZE" && !ParseSize(value)) return "argument must be a memory value";
  return "argument must be " + format.choices;
}

// Throws CommandError if the assignment is invalid. Returns false for an unchanged fixed setting.
bool ValidateAssignment(std::string_view name, std::string_view value) {
  const auto fixed = std::ranges::find_if(kFixedSettings, [&](FixedSetting candidate) {
    return MatchesKeyword(name, candidate.first);
  });
  if (fixed != kFixedSettings.end()) {
    if (!MatchesKeyword(value, fixed->second))
      throw MakeConfigSetError(name, "can't set immutable config");
    return false;
  }
  const std::span<const Setting> settings = GetAllSettings();
  const auto setting = std::ranges::find_if(
      settings, [&](const Setting& candidate) { return MatchesKeyword(name, candidate.name); });
  if (setting == settings.end()) {
    throw CommandError{FormatText("ERR Unknown option or number of arguments for CONFIG SET - '{}'",
                                  TruncateArgument(name))};
  }
  if (!setting->live()) throw MakeConfigSetError(name, "can't set immutable config");
  Settings scratch;
  if (!setting->format.parse(value, scratch))
    throw MakeConfigSetError(name, DescribeInvalidValue(setting->format, value));
  return true;
}

void HandleConfigSet(Call& call) {
  if (call.args.size() % 2 != 0) throw CommandError{kSyntaxError};
  // LiveSettings::Set may block on the disk or the group database.
  call.MoveToWorker();
  call.UnlockStore();
  std::vector<Assignment> changes;
  for (std::size_t i = 2; i < call.args.size(); i += 2) {
    if (!ValidateAssignment(call.args[i], call.args[i + 1])) continue;
    const std::string name = ToLowerCase(call.args[i]);
    if (std::ranges::contains(changes, name, &Assignment::name)) {
      throw MakeConfigSetError(call.args[i], "duplicate parameter");
    }
    changes.push_back({name, std::string(call.args[i + 1])});
  }
  try {
    call.registry.settings().Set(changes, call.session.Describe());
  } catch (const ConfigError& error) {
    throw MakeConfigSetError(call.args[2], error.what());
  }
  call.reply.WriteOk();
}

void HandleConfigRewrite(Call& call) {
  call.MoveToWorker();
  call.UnlockStore();
  try {
    call.registry.settings().Save(call.session.Describe());
  } catch (const ConfigError& error) {
    throw CommandError{FormatText("ERR Rewriting config file: {}", error.what())};
  }
  call.reply.WriteOk();
}

using enum Permission;
constexpr auto kConfigCommands = std::to_array<Command>({
    MakeParentCommand("config"),
    {"config|get", -3, kRead, HandleConfigGet, kNoKeys, kDeferredInTransaction},
    {"config|help", 2, kRead, HandleHelp},
    {"config|rewrite", 2, kAdmin, HandleConfigRewrite, kNoKeys, kDeferredInTransaction},
    {"config|set", -4, kAdmin, HandleConfigSet, kNoKeys, kDeferredInTransaction},
});

}  // namespace

CommandGroup GetConfigCommands() { return kConfigCommands; }

}  // namespace larder::resp
