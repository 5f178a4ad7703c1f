#include <unistd.h>

#include <algorithm>

#include "client/cli/commands/commands.h"
#include "client/cli/doctor/checks.h"

namespace larder::cli {
namespace {

using enum Finding::Level;

constexpr const char* kServiceConfig = "/etc/larder/larder.conf";

std::string_view GetLevelName(Finding::Level level) {
  constexpr std::array kNames = {"ok", "note", "warning", "problem"};
  return kNames.at(static_cast<std::size_t>(level));
}

void PrintFindings(const GlobalOptions& globals, const std::vector<Finding>& findings) {
  if (globals.json) {
    std::vector<Record> rows;
    rows.reserve(findings.size());
    for (const auto& [check, level, cause, remedy] : findings) {
      rows.push_back({Field::MakeBytes("check", check),
                      Field::MakeBytes("level", GetLevelName(level)),
                      Field::MakeBytes("finding", cause), Field::MakeBytes("cure", remedy)});
    }
    return globals.output().PrintTable(rows);
  }
  // Paths and process names are untrusted.
  for (const auto& [check, level, cause, remedy] : findings) {
    Print(FormatText("{:<8} {:<9} {}\n", GetLevelName(level), check, EscapeIfUnprintable(cause)));
    if (!remedy.empty())
      Print(FormatText("{:<8} {:<9} {}\n", "", "  remedy:", EscapeIfUnprintable(remedy)));
  }
}

ExitCode RunDoctor(const GlobalOptions& globals, const std::filesystem::path& config) {
  DiagnosticContext context{.globals = globals, .config = config};
  if (config.empty() && context.dir == kDefaultDirectory && ::access(kServiceConfig, R_OK) == 0) {
    context.config = kServiceConfig;
  }
  for (const Check& check : kChecks) {
    if (check.needs_daemon && !context.control) continue;
    context.check_name = check.name;
    try {
      check.run(context);
    } catch (const std::runtime_error& error) {
      context.AddFinding(kProblem, error.what());
    }
  }
  if (!context.control) {
    context.check_name = "rest";
    context.AddFinding(kNote, "the other checks need a daemon that accepts this user");
  }
  PrintFindings(globals, context.findings);
  const auto is_failure = [](const Finding& finding) { return finding.level >= kWarning; };
  return std::ranges::any_of(context.findings, is_failure) ? ExitCode::kMiss : ExitCode::kSuccess;
}

}  // namespace

void AddDoctor(Command& program, const GlobalOptions& globals) {
  auto& config = program.CreateVariable<std::filesystem::path>();
  program
      .AddSubcommand("doctor", "Explain why a cache cannot be reached or misbehaves",
                     kOperationGroup)
      .AddOption("--config", "FILE", ParseInto(config),
                 "The config file to test if no daemon runs (default: the service's)")
      .SetFooter(
          "Run it as the application's user to check that user's permissions, and as root to\n"
          "check running workers. It exits with 1 if it finds a problem or a warning.")
      .SetAction([&] { return RunDoctor(globals, config); });
}

}  // namespace larder::cli
