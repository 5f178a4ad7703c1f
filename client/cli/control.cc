#include "client/cli/control.h"

#include <grpcpp/create_channel_posix.h>
#include <sys/socket.h>

#include <cerrno>
#include <stdexcept>
#include <thread>

#include "proto/base/unix_socket.h"
#include "proto/text/duration.h"
#include "proto/text/format.h"

namespace larder::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kReconnectInterval(10);

// Returns false, without sleeping, if `deadline` has passed.
bool SleepBeforeRetry(Clock::time_point deadline) {
  if (Clock::now() >= deadline) return false;
  std::this_thread::sleep_for(kReconnectInterval);
  return true;
}

// Unlike gRPC's own connect, this preserves errno and accepts any path.
UniqueFd ConnectControlSocket(const std::filesystem::path& dir, Clock::time_point deadline) {
  int error = 0;
  do {
    if (UniqueFd socket = ConnectToSocket(dir / kControlSocketName, SOCK_STREAM)) return socket;
    error = errno;
    // A starting daemon has not bound the socket, is not listening yet, or has a full backlog.
  } while ((error == ENOENT || error == ECONNREFUSED || error == EAGAIN) &&
           SleepBeforeRetry(deadline));
  errno = error;
  switch (error) {
    case ENOENT:
    case ENOTDIR:
    case ECONNREFUSED:
      throw std::runtime_error(
          FormatText("no daemon is running in {}; start larderd, or set --dir or LARDER_DIR to its "
                     "runtime directory",
                     dir.string()));
    case EACCES:
      throw std::runtime_error(FormatText(
          "permission denied: this user cannot enter {}; check the modes of the directories in "
          "that path",
          dir.string()));
    default:
      ThrowErrno("cannot connect to the daemon in " + dir.string());
  }
}

}  // namespace

ControlClient::ControlClient(const GlobalOptions& globals,
                             std::chrono::milliseconds connect_timeout)
    : dir_(globals.dir()),
      timeout_(globals.timeout),
      connect_deadline_(Clock::now() + connect_timeout) {
  CreateStub();
}

void ControlClient::CreateStub() {
  stub_.emplace(grpc::CreateInsecureChannelFromFd(
      "larderd", ConnectControlSocket(dir_, connect_deadline_).Release()));
}

bool ControlClient::SendWithRetry(
    const std::function<grpc::Status(grpc::ClientContext&)>& send_request,
    std::chrono::milliseconds timeout) {
  const auto send_once = [&] {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + timeout);
    return send_request(context);
  };
  grpc::Status status = send_once();
  // During a restart, the connection may have reached the daemon that is stopping. Only the first
  // call is retried, so that all responses come from one daemon.
  while (!has_response_ && status.error_code() == grpc::UNAVAILABLE &&
         SleepBeforeRetry(connect_deadline_)) {
    CreateStub();
    status = send_once();
  }
  has_response_ = true;
  switch (status.error_code()) {
    case grpc::OK:
    case grpc::NOT_FOUND:
      return status.ok();
    case grpc::DEADLINE_EXCEEDED:
      throw std::runtime_error(FormatText(
          "the daemon in {} did not respond within {}, and may still execute the request; "
          "check whether it is paused, or raise --timeout",
          dir_.string(), FormatDuration(timeout)));
    case grpc::UNAVAILABLE:
      throw std::runtime_error(FormatText(
          "the daemon in {} closed the connection; check its log, and try again", dir_.string()));
    case grpc::UNIMPLEMENTED:
      throw std::runtime_error(FormatText(
          "the daemon in {} is too old for this command; upgrade and restart it", dir_.string()));
    default:
      throw std::runtime_error(status.error_message());
  }
}

const v1::Stat& FindStat(const v1::StatsResponse& stats, std::string_view name) {
  for (const v1::Stat& stat : stats.stats()) {
    if (stat.name() == name) return stat;
  }
  throw std::runtime_error(
      FormatText("the daemon does not report {}; use the same version of both programs", name));
}

}  // namespace larder::cli
