#include "tests/daemon/frontends/control/control_client.h"

#include <fcntl.h>
#include <grpcpp/create_channel_posix.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "proto/ipc/directory.h"

namespace larder::test {

// gRPC is unusable after fork, so the child only calls connect(), which sets the credentials.
UniqueFd ConnectToControl(const DaemonProcess& daemon, const std::optional<Credentials>& user) {
  sockaddr_un address{.sun_family = AF_UNIX};
  (daemon.dir() / kControlSocketName).string().copy(address.sun_path, sizeof address.sun_path - 1);
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const auto connect = [&] {
    return ::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address);
  };
  EXPECT_EQ(user ? ChildProcess::Fork(connect, {.user = user}).Wait() : connect(), 0);
  ::fcntl(socket.get(), F_SETFL, O_NONBLOCK);
  return socket;
}

ControlClient::ControlClient(std::shared_ptr<grpc::Channel> channel)
    : channel_(std::move(channel)), stub_(channel_) {}

ControlClient::ControlClient(const DaemonProcess& daemon, const std::optional<Credentials>& user)
    : ControlClient(
          grpc::CreateInsecureChannelFromFd("larder", ConnectToControl(daemon, user).Release())) {}

grpc::Status ControlClient::SetConfig(const std::map<std::string, std::string>& settings) {
  v1::SetConfigRequest request;
  request.mutable_settings()->insert(settings.begin(), settings.end());
  return TrySendRequest(&Stub::SetConfig, request);
}

std::string ControlClient::GetSetting(const std::string& name) {
  v1::GetConfigRequest request;
  request.add_names(name);
  const v1::GetConfigResponse response = SendRequest(&Stub::GetConfig, request);
  return response.settings_size() == 1 ? response.settings(0).value() : "(missing setting)";
}

v1::Stat ControlClient::GetStat(std::string_view name) {
  const v1::StatsResponse response = SendRequest(&Stub::GetStats);
  for (const v1::Stat& stat : response.stats()) {
    if (stat.name() == name) return stat;
  }
  ADD_FAILURE() << "there is no stat " << name;
  return {};
}

}  // namespace larder::test
