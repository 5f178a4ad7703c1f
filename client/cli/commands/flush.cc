#include <absl/strings/ascii.h>
#include <unistd.h>

#include <iostream>
#include <print>

#include "client/cli/commands/commands.h"
#include "client/cli/control.h"
#include "client/cli/wildcards.h"

namespace larder::cli {
namespace {

// Flushing a large cache is slow.
constexpr std::chrono::minutes kMinFlushTimeout(1);

bool PromptForConfirmation(const std::string& question) {
  if (::isatty(STDIN_FILENO) != 1) {
    throw std::runtime_error("flush needs confirmation, but there is no terminal; add --yes");
  }
  std::print(stderr, "{} [y/N] ", question);
  std::string response;
  std::getline(std::cin, response);
  absl::AsciiStrToLower(&response);
  return response == "y" || response == "yes";
}

ExitCode RunFlush(const GlobalOptions& globals, const std::optional<std::string>& prefix,
                  bool confirmed) {
  // An unset shell variable must not empty the cache.
  if (prefix && prefix->empty()) {
    throw std::invalid_argument("the prefix is empty; to delete every key, omit it");
  }
  ControlClient control(globals);
  // This call also detects a paused daemon within --timeout, before a flush is queued for it.
  const std::uint64_t keys = FindStat(control.GetStats(), "keys").integer();
  const std::string description = prefix ? "every key that starts with " + Escape(*prefix)
                                         : FormatText("every key ({} now)", keys);
  if (!confirmed && !PromptForConfirmation(FormatText("Delete {} in {}?", description,
                                                      Escape(globals.dir().c_str())))) {
    std::print(stderr, "Nothing was deleted.\n");
    return ExitCode::kMiss;
  }
  v1::FlushRequest request;
  request.set_prefix(prefix.value_or(""));
  const std::uint64_t deleted =
      control.Call(&ControlStub::Flush, request, kMinFlushTimeout).deleted_keys();
  if (deleted == 0) DiagnoseUnmatchedPrefix(request.prefix());
  globals.output().PrintResult(FormatText("Deleted {}.", FormatKeyCount(deleted)),
                               {Field::MakeCount("deleted_keys", deleted)});
  return ExitCode::kSuccess;
}

}  // namespace

void AddFlush(Command& program, const GlobalOptions& globals) {
  auto& prefix = program.CreateVariable<std::optional<std::string>>();
  auto& confirmed = program.CreateVariable<bool>();
  program.AddSubcommand("flush", "Delete every key, or those with a prefix", kOperationGroup)
      .AddOptionalArgument("PREFIX", prefix, "Only keys that start with this text (no wildcards)")
      .AddFlag("-y,--yes", confirmed, "Do not prompt for confirmation")
      .SetAction([&] { return RunFlush(globals, prefix, confirmed); });
}

}  // namespace larder::cli
