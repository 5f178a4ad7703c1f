// A client's permissions are fixed when it connects. A worker that then drops root privileges works
// until it must reconnect: after a fork or a daemon restart.
#include <grp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <map>
#include <sstream>

#include "client/cli/doctor/checks.h"
#include "client/cli/process.h"
#include "client/cli/users.h"
#include "proto/ipc/segment_name.h"
#include "proto/text/format.h"

namespace larder::cli {
namespace {

using enum Finding::Level;

std::vector<std::uint32_t> ReadStatusNumbers(pid_t pid, std::string_view label) {
  std::istringstream field(ReadStatusField(pid, label));
  return {std::istream_iterator<std::uint32_t>(field), {}};
}

// This also finds forked workers, which may never have connected to the daemon.
std::vector<pid_t> FindProcessesMapping(const std::string& segment) {
  std::vector<pid_t> pids;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto pid = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    std::ifstream maps(GetProcPath(pid, "maps"));
    for (std::string line; std::getline(maps, line);) {
      if (!line.ends_with(segment)) continue;
      pids.push_back(pid);
      break;
    }
  }
  return pids;
}

// Returns the effective UID and all groups of `pid`.
std::optional<v1::CheckAccessRequest> ReadCredentials(pid_t pid) {
  const std::vector<std::uint32_t> uids = ReadStatusNumbers(pid, "Uid:");
  const std::vector<std::uint32_t> gids = ReadStatusNumbers(pid, "Gid:");
  if (uids.size() < 2 || gids.size() < 2) return std::nullopt;
  v1::CheckAccessRequest credentials;
  credentials.set_uid(uids[1]);
  credentials.add_groups(gids[1]);
  for (const gid_t group : ReadStatusNumbers(pid, "Groups:")) credentials.add_groups(group);
  return credentials;
}

// Whether `pid`, or the parent from which it may have inherited a Client, has write permission.
bool IsWriter(pid_t pid, const v1::ListClientsResponse& clients) {
  const auto may_write = [&](pid_t owner) {
    return std::ranges::any_of(clients.clients(), [&](const v1::Client& client) {
      return client.pid() == owner && client.may_write();
    });
  };
  const std::vector<std::uint32_t> parent = ReadStatusNumbers(pid, "PPid:");
  return may_write(pid) ||
         (!parent.empty() && parent[0] != 0 && may_write(static_cast<pid_t>(parent[0])));
}

// Calls access() on `dir` as `user`. Skips a process with another root, where the path differs.
bool IsDirectoryInaccessible(pid_t pid, const v1::CheckAccessRequest& user,
                             const std::filesystem::path& dir) {
  std::error_code ignored_error;
  if (!std::filesystem::equivalent(GetProcPath(pid, "root"), "/", ignored_error)) return false;
  const pid_t child = ::fork();
  if (child == 0) {
    const bool switched_user = ::setgroups(user.groups_size(), user.groups().data()) == 0 &&
                               ::setgid(user.groups(0)) == 0 && ::setuid(user.uid()) == 0;
    ::_exit(switched_user && ::access(dir.c_str(), X_OK) != 0 ? 1 : 0);
  }
  int status = 0;
  return child > 0 && ::waitpid(child, &status, 0) == child && status != 0;
}

// Returns "" if `pid` could reconnect.
std::string FindRemedy(DiagnosticContext& context, pid_t pid, const v1::CheckAccessRequest& user,
                       const v1::ListClientsResponse& clients) {
  if (user.uid() == 0) return "";
  const v1::CheckAccessResponse access = context.control->Call(&ControlStub::CheckAccess, user);
  const std::string& denial =
      IsWriter(pid, clients) ? access.write_refusal() : access.read_refusal();
  if (!denial.empty()) return denial.substr(denial.find("; ") + 2);
  if (!IsDirectoryInaccessible(pid, user, context.dir)) return "";
  return FormatText("let that user enter {} and its parent directories (chmod a+x)",
                    context.dir.string());
}

}  // namespace

void CheckWorkers(DiagnosticContext& context) {
  if (::geteuid() != 0) {
    return context.AddFinding(kNote, "other users' processes were not checked; run this as root");
  }
  const v1::ListClientsResponse clients = context.control->Call(&ControlStub::ListClients);
  // Workers with the same UID and remedy share one finding.
  std::map<std::pair<uid_t, std::string>, std::vector<pid_t>> pools;
  for (const pid_t pid : FindProcessesMapping(ComputeSegmentName(context.dir))) {
    const std::optional<v1::CheckAccessRequest> user = ReadCredentials(pid);
    const std::string remedy = user ? FindRemedy(context, pid, *user, clients) : "";
    if (!remedy.empty()) pools[{user->uid(), remedy}].push_back(pid);
  }
  if (pools.empty())
    context.AddFinding(kOk, "each process that uses the cache could connect again");
  for (const auto& [uid_and_remedy, pids] : pools) {
    const std::string others = pids.size() > 1 ? FormatText(" and {} more", pids.size() - 1) : "";
    context.findings.push_back(
        {context.check_name, kProblem,
         FormatText("process {} ({}){} became user {} or lost its permissions after connecting, "
                    "and will be rejected after a fork or a restart of the daemon",
                    pids[0], ReadStatusField(pids[0], "Name:"), others,
                    GetUserName(uid_and_remedy.first)),
         uid_and_remedy.second});
  }
}

}  // namespace larder::cli
