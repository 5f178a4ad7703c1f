// To add a check, write a function that reports to a DiagnosticContext, and list it in kChecks.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/cli/control.h"

namespace larder::cli {

struct Finding {
  // kNote is informational, or marks a check that could not run.
  enum class Level : std::uint8_t { kOk, kNote, kWarning, kProblem };

  std::string_view check;
  Level level;
  std::string cause;
  std::string remedy;
};

// State shared by the checks. An exception from a check is reported as kProblem.
struct DiagnosticContext {
  // `message` has the form "cause; remedy", like all Larder errors. The remedy is optional.
  void AddFinding(Finding::Level level, const std::string& message) {
    const std::size_t end = message.find("; ");
    findings.push_back({check_name, level, message.substr(0, end),
                        end == std::string::npos ? "" : message.substr(end + 2)});
  }
  std::uint64_t GetStat(std::string_view name) const { return FindStat(stats, name).integer(); }

  const GlobalOptions& globals;
  const std::filesystem::path dir = globals.dir();
  std::filesystem::path config;  // Validated if no daemon runs. May be empty.

  // Results of earlier checks that later ones depend on.
  bool is_directory_inaccessible = false;
  bool is_daemon_listening = false;
  bool is_connection_accepted = false;
  std::optional<ControlClient> control;  // Set, with `stats`, if the daemon accepts this user.
  v1::StatsResponse stats;

  std::string_view check_name;
  std::vector<Finding> findings;
};

struct Check {
  std::string_view name;
  void (*run)(DiagnosticContext&);
  bool needs_daemon = false;  // Skipped without DiagnosticContext::control.
};

// connection_checks.cc
void CheckDirectory(DiagnosticContext& context);
void CheckDaemon(DiagnosticContext& context);
void CheckAccess(DiagnosticContext& context);
void CheckControlPlane(DiagnosticContext& context);
void CheckVersion(DiagnosticContext& context);
void CheckRejections(DiagnosticContext& context);
// worker_checks.cc
void CheckWorkers(DiagnosticContext& context);
// cache_checks.cc
void CheckSettings(DiagnosticContext& context);
void CheckHostMemory(DiagnosticContext& context);
void CheckPolicy(DiagnosticContext& context);
void CheckUpstream(DiagnosticContext& context);

inline constexpr std::array kChecks = {
    Check{"folder", CheckDirectory},        Check{"daemon", CheckDaemon},
    Check{"access", CheckAccess},           Check{"control", CheckControlPlane},
    Check{"settings", CheckSettings},       Check{"memory", CheckHostMemory},
    Check{"version", CheckVersion, true},   Check{"clients", CheckRejections, true},
    Check{"workers", CheckWorkers, true},   Check{"policy", CheckPolicy, true},
    Check{"upstream", CheckUpstream, true},
};

}  // namespace larder::cli
