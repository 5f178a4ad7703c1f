// Checks each step of a client's connection, in order.
#include <fcntl.h>
#include <grp.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <climits>
#include <cstring>

#include "client/cli/doctor/checks.h"
#include "client/cli/process.h"
#include "client/cli/users.h"
#include "client/connection/connection.h"
#include "proto/base/unix_socket.h"
#include "proto/text/format.h"

namespace larder::cli {
namespace {

using enum Finding::Level;

// Returns a group that the user is in but this process is not, as after usermod without a login.
std::optional<gid_t> FindGroupMissingFromProcess() {
  const passwd* user = ::getpwuid(::geteuid());
  std::vector<gid_t> groups(NGROUPS_MAX);
  int count = NGROUPS_MAX;
  if (user == nullptr || ::getgrouplist(user->pw_name, user->pw_gid, groups.data(), &count) < 0) {
    return std::nullopt;
  }
  groups.resize(count);
  for (const gid_t group : groups) {
    if (group != ::getegid() && ::group_member(group) == 0) return group;
  }
  return std::nullopt;
}

void ReportPermissionError(DiagnosticContext& context, Finding::Level level,
                           const std::string& message) {
  context.AddFinding(level, message);
  if (const std::optional<gid_t> group = FindGroupMissingFromProcess()) {
    context.AddFinding(kNote,
                       FormatText("user {} is in group {}, but this process is not; log in again, "
                                  "or restart the service",
                                  GetUserName(::geteuid()), *group));
  }
}

void ReportAbsentDaemon(DiagnosticContext& context, int error) {
  const std::string start_remedy =
      context.dir == kDefaultDirectory
          ? "start it with `systemctl start larder`, and see `journalctl -u larder` if that fails"
          : FormatText("start `larderd --dir {}` or its service", context.dir.string());
  std::error_code ignored_error;
  if (error == ECONNREFUSED) {
    context.AddFinding(
        kProblem, "the daemon crashed or was killed, and left its socket behind; " + start_remedy);
  } else if (error != ENOENT) {
    context.AddFinding(kProblem, FormatText("cannot connect to {} ({}); restart the daemon, which "
                                            "recreates the socket",
                                            kDataSocketName, std::strerror(error)));
  } else if (std::filesystem::exists(context.dir / kInstanceFileName, ignored_error)) {
    context.AddFinding(kProblem, "the daemon is stopped; " + start_remedy);
  } else {
    context.AddFinding(kProblem,
                       "no daemon has used this directory; set --dir or LARDER_DIR to the runtime "
                       "directory, or " +
                           start_remedy);
  }
}

}  // namespace

void CheckDirectory(DiagnosticContext& context) {
  std::filesystem::path prefix;
  for (const std::filesystem::path& component : context.dir) {
    prefix /= component;
    struct stat status{};
    if (::stat(prefix.c_str(), &status) != 0) {
      return context.AddFinding(
          kProblem,
          FormatText("cannot find {} ({}); start the daemon, set --dir or LARDER_DIR to its "
                     "runtime directory, or in a container mount that directory",
                     prefix.string(), std::strerror(errno)));
    }
    if (!S_ISDIR(status.st_mode)) {
      context.is_directory_inaccessible = true;
      return context.AddFinding(kProblem, FormatText("{} is not a directory; set --dir to the "
                                                     "directory that contains {}",
                                                     prefix.string(), kDataSocketName));
    }
    if (::faccessat(AT_FDCWD, prefix.c_str(), X_OK, AT_EACCESS) != 0) {
      context.is_directory_inaccessible = true;
      return context.AddFinding(
          kProblem,
          FormatText("user {0} cannot enter {1}, which has mode {2:04o} and owner {3}; run `chmod "
                     "a+x {1}` (the daemon checks each client's permissions itself)",
                     GetUserName(::geteuid()), prefix.string(), status.st_mode & ALLPERMS,
                     GetUserName(status.st_uid)));
    }
  }
  context.AddFinding(kOk, context.dir.string());
}

void CheckDaemon(DiagnosticContext& context) {
  std::error_code ignored_error;
  if (context.is_directory_inaccessible || !std::filesystem::exists(context.dir, ignored_error))
    return;
  const UniqueFd socket = ConnectToSocket(context.dir / kDataSocketName, SOCK_SEQPACKET);
  if (!socket) return ReportAbsentDaemon(context, errno);
  context.is_daemon_listening = true;
  ucred daemon{};
  socklen_t size = sizeof daemon;
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &daemon, &size) != 0) {
    ThrowErrno("cannot identify the daemon");
  }
  const std::string state = ReadStatusField(daemon.pid, "State:");
  if (state.starts_with('T') || state.starts_with('t')) {
    return context.AddFinding(kProblem,
                              FormatText("process {0} is paused, so reads work but writes "
                                         "fail; run `kill -CONT {0}`, or detach its debugger",
                                         daemon.pid));
  }
  const std::string process =
      daemon.pid == 0 ? "outside this container" : FormatText("process {}", daemon.pid);
  context.AddFinding(kOk, FormatText("{}, run by {}", process, GetUserName(daemon.uid)));
}

void CheckAccess(DiagnosticContext& context) {
  if (!context.is_daemon_listening) return;
  Connection connection(context.dir, {.timeout = context.globals.timeout});
  const Result<void> ready = connection.Establish(ReadClockNs() + connection.timeout_ns());
  if (!ready) {
    const Error& error = ready.error();
    if (error.code == ErrorCode::kPermissionDenied) {
      return ReportPermissionError(context, kProblem, error.message);
    }
    if (error.code == ErrorCode::kIncompatible) context.check_name = "version";
    return context.AddFinding(kProblem, error.message);
  }
  context.is_connection_accepted = true;
  if (connection.write_error()) {
    context.AddFinding(kOk, FormatText("user {} may read", GetUserName(::geteuid())));
    return ReportPermissionError(context, kNote, connection.write_error()->message);
  }
  context.AddFinding(kOk, FormatText("user {} may read and write", GetUserName(::geteuid())));
}

void CheckControlPlane(DiagnosticContext& context) {
  if (!context.is_connection_accepted) return;
  context.stats = ControlClient(context.globals).GetStats();
  context.control.emplace(context.globals);
}

void CheckVersion(DiagnosticContext& context) {
  const std::string version = context.control->Call(&ControlStub::DescribeHost).version();
  if (version == LARDER_VERSION)
    return context.AddFinding(kOk, "daemon and command are both " + version);
  context.AddFinding(kWarning,
                     FormatText("the daemon is release {} and this command is {}; install one "
                                "release of both, and restart the daemon",
                                version, LARDER_VERSION));
}

void CheckRejections(DiagnosticContext& context) {
  const std::uint64_t connected = context.GetStat("connected_clients");
  if (connected >= kMaxClients * 9 / 10) {
    context.AddFinding(kWarning,
                       FormatText("{} of at most {} clients are connected; share one Client "
                                  "among the threads of a process",
                                  connected, kMaxClients));
  }
  const std::uint64_t rejected = context.GetStat("rejected_connections");
  if (rejected == 0) return context.AddFinding(kOk, "none was rejected");
  context.AddFinding(kNote,
                     FormatText("connections rejected since the daemon started: {}; run `sudo "
                                "-u USER larder doctor` for the application's user, or log each "
                                "reason with `larder config set loglevel verbose`",
                                rejected));
}

}  // namespace larder::cli
