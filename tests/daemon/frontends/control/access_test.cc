#include <fcntl.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <sys/socket.h>

#include <array>
#include <future>
#include <thread>

#include "daemon/frontends/control/acceptor.h"
#include "tests/daemon/frontends/control/control_client.h"

namespace larder::test {
namespace {

using grpc::StatusCode;
using testing::Each;
using testing::HasSubstr;

constexpr uid_t kUser = 54000;
constexpr gid_t kReaders = 54001;
constexpr gid_t kWriters = 54002;
constexpr gid_t kAdmins = 54003;

std::vector<grpc::Status> TryReadMethods(ControlClient& control) {
  grpc::Status inspect_status = control.TrySendRequest(&Stub::InspectKey);
  if (inspect_status.error_code() == StatusCode::NOT_FOUND) inspect_status = grpc::Status::OK;
  CallContext call;
  v1::StatsResponse stats;
  const auto stream = control.stub().WatchStats(&call, {});
  const grpc::Status watch_status = stream->Read(&stats) ? grpc::Status::OK : stream->Finish();
  call.TryCancel();
  return {control.TrySendRequest(&Stub::GetConfig),
          control.TrySendRequest(&Stub::GetStats),
          inspect_status,
          watch_status,
          control.TrySendRequest(&Stub::SampleKeys),
          control.TrySendRequest(&Stub::DecodeHistory),
          control.TrySendRequest(&Stub::DescribeHost),
          control.TrySendRequest(&Stub::CheckAccess)};
}

std::vector<grpc::Status> TryAdminMethods(ControlClient& control) {
  return {control.SetConfig({{"maxmemory-samples", "9"}}),
          control.TrySendRequest(&Stub::SaveConfig), control.TrySendRequest(&Stub::ListClients),
          control.TrySendRequest(&Stub::Flush)};
}

auto IsDenied(const char* remedy) { return FailsWith(StatusCode::PERMISSION_DENIED, remedy); }

class AccessTest : public testing::Test {
 protected:
  void SetUp() override {
    if (::getuid() != 0) GTEST_SKIP() << "acting as other users needs root";
  }

  void ConfigureGroups() {
    ASSERT_THAT(root.SetConfig({{"read-group", std::to_string(kReaders)},
                                {"write-group", std::to_string(kWriters)},
                                {"admin-group", std::to_string(kAdmins)}}),
                Succeeds());
  }

  TempDir temp;
  DaemonProcess daemon{{"--config", temp.Write("larder.conf", "maxmemory 8mb\n")}};
  ControlClient root{daemon};
};

TEST_F(AccessTest, ByDefaultOthersAreDeniedEverything) {
  ControlClient other(daemon, Credentials{kUser, kUser});
  EXPECT_THAT(TryReadMethods(other), Each(IsDenied("read-group")));
  EXPECT_THAT(TryAdminMethods(other), Each(IsDenied("admin-group")));
  EXPECT_EQ(root.GetSetting("maxmemory-samples"), "5");
  EXPECT_EQ(v1::FlushRequest::descriptor()->file()->service(0)->method_count(), 12)
      << "add the new method to TryReadMethods or TryAdminMethods";
}

TEST_F(AccessTest, ReadersAndWritersAreDeniedOnlyAdminMethods) {
  ConfigureGroups();
  for (const Credentials& user : {Credentials{kUser, kReaders}, {kUser, kUser, {kWriters}}}) {
    ControlClient member(daemon, user);
    EXPECT_THAT(TryReadMethods(member), Each(Succeeds()));
    EXPECT_THAT(TryAdminMethods(member), Each(IsDenied("54003")));
  }
}

TEST_F(AccessTest, AdministratorsMayCallEveryMethodAndAreLoggedByUid) {
  ConfigureGroups();
  ControlClient admin(daemon, Credentials{kUser, kUser, {kAdmins}});
  EXPECT_THAT(TryReadMethods(admin), Each(Succeeds()));
  EXPECT_THAT(TryAdminMethods(admin), Each(Succeeds()));
  EXPECT_THAT(daemon.GetLog(), testing::ContainsRegex(R"(\(uid 54000, pid [0-9]+\) flushed)"));
}

TEST_F(AccessTest, DaemonsOwnUserIsTrustedButCannotSaveOverRootsFile) {
  const Credentials user{kUser, kUser};
  const DaemonProcess user_daemon({"--config", temp.path() / "larder.conf"},
                                  {.child = {.user = user}});
  ControlClient control(user_daemon, user);
  EXPECT_THAT(control.SetConfig({{"maxmemory-samples", "9"}}), Succeeds());
  EXPECT_THAT(control.TrySendRequest(&Stub::SaveConfig),
              FailsWith(StatusCode::FAILED_PRECONDITION, "Permission denied; let the daemon's"));
}

TEST_F(AccessTest, RevokingReadPermissionEndsAnOpenStream) {
  ConfigureGroups();
  ControlClient reader(daemon, Credentials{kUser, kReaders});
  CallContext call;
  v1::WatchStatsRequest request;
  request.set_interval_ms(10);
  const auto stream = reader.stub().WatchStats(&call, request);
  v1::StatsResponse stats;
  ASSERT_TRUE(stream->Read(&stats));
  ASSERT_THAT(root.SetConfig({{"read-group", ""}}), Succeeds());
  while (stream->Read(&stats)) {
  }
  EXPECT_THAT(stream->Finish(), IsDenied("group"));
}

TEST_F(AccessTest, UnauthorizedUsersShareOneConnectionLimit) {
  ConfigureGroups();
  const auto get_stats_as = [&](const Credentials& user) {
    return ControlClient(daemon, user).TrySendRequest(&Stub::GetStats).error_code();
  };
  std::vector<UniqueFd> connections;
  for (uid_t user = kUser; connections.size() < Acceptor::kMaxConnectionsPerUser; ++user) {
    connections.push_back(ConnectToControl(daemon, Credentials{user, kUser}));
  }
  EXPECT_EQ(get_stats_as({kUser - 1, kUser}), StatusCode::UNAVAILABLE);
  EXPECT_EQ(get_stats_as({kUser, kReaders}), StatusCode::OK);
  EXPECT_EQ(get_stats_as({0, 0}), StatusCode::OK);
  connections.pop_back();
  EXPECT_TRUE(
      WaitUntil([&] { return get_stats_as({kUser, kUser}) == StatusCode::PERMISSION_DENIED; }));
}

// Blocks in Flush until `released` is set.
struct BlockingService : v1::Control::Service {
  grpc::Status Flush(grpc::ServerContext* call, const v1::FlushRequest* /*request*/,
                     v1::FlushResponse* /*response*/) override {
    started.set_value(call);
    released.get_future().wait();
    return grpc::Status::OK;
  }

  std::promise<grpc::ServerContext*> started;
  std::promise<void> released;
};

// The daemon reads a caller's credentials from this socket. If gRPC closed it during the call, the
// next connection could reuse the descriptor and supply its own credentials.
TEST(GrpcAssumptionTest, SocketStaysOpenDuringCallAfterClientDisconnects) {
  BlockingService service;
  const auto server = grpc::ServerBuilder().RegisterService(&service).BuildAndStart();
  std::array<int, 2> socket_fds{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, socket_fds.data()), 0);
  grpc::AddInsecureChannelFromFd(server.get(), socket_fds[0]);
  ControlClient control(grpc::CreateInsecureChannelFromFd("larder", socket_fds[1]));
  std::jthread caller([&] { control.TrySendRequest(&Stub::Flush); });
  const grpc::ServerContext* call = service.started.get_future().get();
  const auto is_closed = [&] { return ::fcntl(socket_fds[0], F_GETFD) < 0; };

  ::shutdown(socket_fds[1], SHUT_RDWR);
  caller.join();
  EXPECT_TRUE(WaitUntil([&] { return call->IsCancelled(); }));
  EXPECT_THAT(call->peer(), HasSubstr("fd:" + std::to_string(socket_fds[0])));
  EXPECT_FALSE(WaitUntil(is_closed, std::chrono::milliseconds(200)));
  service.released.set_value();
  EXPECT_TRUE(WaitUntil(is_closed));
}

}  // namespace
}  // namespace larder::test
