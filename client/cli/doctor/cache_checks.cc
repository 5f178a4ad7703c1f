// Diagnoses a daemon that does not start or that rejects writes.
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <fstream>

#include "client/cli/doctor/checks.h"
#include "client/cli/process.h"
#include "proto/base/limits.h"
#include "proto/base/unique_fd.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder::cli {
namespace {

using enum Finding::Level;

struct ProcessResult {
  bool succeeded;
  std::string last_line;
};

// Returns nullopt if the program cannot be run.
std::optional<ProcessResult> RunProcess(std::vector<std::string> command) {
  const UniqueFd output(::memfd_create("output", MFD_CLOEXEC));
  const std::vector<char*> argv = MakeArgv(command);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    ::posix_spawn_file_actions_adddup2(&actions, output.get(), fd);
  }
  pid_t child = 0;
  const int error = ::posix_spawn(&child, argv[0], &actions, nullptr, argv.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  if (error != 0 || ::waitpid(child, &status, 0) != child) return std::nullopt;
  ProcessResult result{.succeeded = status == 0};
  std::ifstream text(FormatText("/proc/self/fd/{}", output.get()));
  for (std::string line; std::getline(text, line);) result.last_line = line;
  return result;
}

// Checks this process's /dev/shm, for use when the daemon cannot report its own.
void CheckLocalShm(DiagnosticContext& context) {
  constexpr std::uint64_t kMinFreeBytes = 16 * kMiB;
  const std::filesystem::space_info shm = std::filesystem::space("/dev/shm");
  if (shm.capacity == 0) return context.AddFinding(kOk, "/dev/shm has no limit");
  const std::string usage =
      FormatText("/dev/shm has {} free of {}", FormatSize(shm.available), FormatSize(shm.capacity));
  if (shm.available >= kMinFreeBytes) return context.AddFinding(kOk, usage);
  context.AddFinding(kWarning, usage +
                                   "; remove what is not needed there, or enlarge it (mount -o "
                                   "remount,size=...; in Docker, --shm-size)");
}

}  // namespace

// Runs `larderd --check`, which validates the config file against the host's limits.
void CheckSettings(DiagnosticContext& context) {
  if (context.is_daemon_listening || context.is_directory_inaccessible) return;
  if (context.config.empty()) {
    return context.AddFinding(kNote,
                              "no config file was checked; name the daemon's with --config FILE");
  }
  const std::filesystem::path daemon = GetSiblingExecutable("larderd");
  const std::optional<ProcessResult> result =
      RunProcess({daemon, "--check", "--config", context.config, "--dir", context.dir});
  if (!result) {
    return context.AddFinding(kNote,
                              FormatText("cannot run {}; install the daemon, or run this where it "
                                         "is installed",
                                         daemon.string()));
  }
  if (result->succeeded)
    return context.AddFinding(kOk, context.config.string() + " is valid and fits here");
  constexpr std::string_view kLabel = "error: ";
  const std::string& line = result->last_line;
  const std::size_t label = line.find(kLabel);
  context.AddFinding(kProblem,
                     label == std::string::npos ? line : line.substr(label + kLabel.size()));
}

void CheckHostMemory(DiagnosticContext& context) {
  if (!context.control) return CheckLocalShm(context);
  const v1::DescribeHostResponse host = context.control->Call(&ControlStub::DescribeHost);
  if (!host.shortage().empty()) return context.AddFinding(kProblem, host.shortage());
  const auto format_limit = [](bool limited, std::uint64_t bytes) {
    return limited ? FormatSize(bytes) : "no limit";
  };
  context.AddFinding(kOk,
                     FormatText("maxmemory {} fits /dev/shm ({}), the cgroup ({}) and RAM ({})",
                                FormatSize(context.GetStat("maxmemory")),
                                format_limit(host.has_shm_bytes(), host.shm_bytes()),
                                format_limit(host.has_cgroup_bytes(), host.cgroup_bytes()),
                                FormatSize(host.ram_bytes())));
}

void CheckPolicy(DiagnosticContext& context) {
  const std::string& policy = FindStat(context.stats, "maxmemory_policy").text();
  const std::uint64_t keys = context.GetStat("keys");
  const std::uint64_t keys_with_ttl = context.GetStat("keys_with_ttl");
  const std::uint64_t rejected_writes = context.GetStat("refused_writes");
  const std::uint64_t percent = 100 * context.GetStat("used_memory") / context.GetStat("maxmemory");
  const bool is_full = percent >= 90;
  const std::string state = FormatText("{}% full, rejected writes: {}", percent, rejected_writes);
  const Finding::Level level = is_full && rejected_writes != 0 ? kProblem : kWarning;

  if (policy.starts_with("volatile-") && keys != 0 && keys_with_ttl <= (is_full ? keys / 20 : 0)) {
    context.AddFinding(level,
                       FormatText("{} evicts only keys with a TTL, and {} of {} keys have one "
                                  "({}); set TTLs, or run `larder config set maxmemory-policy "
                                  "allkeys-adaptive`",
                                  policy, keys_with_ttl, keys, state));
  } else if (policy == "noeviction" && is_full) {
    context.AddFinding(level,
                       FormatText("noeviction rejects writes at the limit ({}); raise maxmemory, "
                                  "or run `larder config set maxmemory-policy allkeys-adaptive`",
                                  state));
  } else if (rejected_writes != 0) {
    context.AddFinding(
        kNote, FormatText("{}, {}; see the writers' errors, each of which names its cause", policy,
                          state));
  } else {
    context.AddFinding(kOk, FormatText("{}, {}% full", policy, percent));
  }
}

void CheckUpstream(DiagnosticContext& context) {
  if (!std::ranges::contains(context.stats.stats(), "upstream_state", &v1::Stat::name)) return;
  const auto get_text = [&](std::string_view name) { return FindStat(context.stats, name).text(); };
  const std::string state = get_text("upstream_state");
  if (state != "up" && state != "connecting")
    return context.AddFinding(kProblem, get_text("upstream_problem"));
  context.AddFinding(
      state == "up" ? kOk : kNote,
      FormatText("the connection to {} is {}, with {} of {} primaries up",
                 get_text("upstream_address"), state, context.GetStat("upstream_primaries_up"),
                 context.GetStat("upstream_primaries")));
}

}  // namespace larder::cli
