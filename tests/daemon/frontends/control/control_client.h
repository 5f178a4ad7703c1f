#pragma once

#include <gmock/gmock.h>
#include <grpcpp/channel.h>

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "larder/v1/control.grpc.pb.h"
#include "tests/support/daemon_process.h"

namespace larder::test {

using Stub = v1::Control::Stub;

// A ClientContext whose deadline is the default test timeout.
struct CallContext : grpc::ClientContext {
  CallContext() { set_deadline(std::chrono::system_clock::now() + kTestTimeout); }
};

// Connects to the daemon's control socket, as `user` if given.
UniqueFd ConnectToControl(const DaemonProcess& daemon, const std::optional<Credentials>& user = {});

class ControlClient {
 public:
  explicit ControlClient(std::shared_ptr<grpc::Channel> channel);
  explicit ControlClient(const DaemonProcess& daemon, const std::optional<Credentials>& user = {});

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  Stub& stub() { return stub_; }

  template <typename Request, typename Response>
  grpc::Status TrySendRequest(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                           Response*),
                              const Request& request = {}) {
    CallContext call;
    Response response;
    return (stub_.*method)(&call, request, &response);
  }

  // Fails the test unless the call succeeds.
  template <typename Request, typename Response>
  Response SendRequest(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                    Response*),
                       const Request& request = {}) {
    CallContext call;
    Response response;
    const grpc::Status status = (stub_.*method)(&call, request, &response);
    EXPECT_TRUE(status.ok()) << status.error_message();
    return response;
  }

  grpc::Status SetConfig(const std::map<std::string, std::string>& settings);
  std::string GetSetting(const std::string& name);
  v1::Stat GetStat(std::string_view name);

 private:
  std::shared_ptr<grpc::Channel> channel_;
  Stub stub_;
};

MATCHER(Succeeds, "") {
  *result_listener << arg.error_message();
  return arg.ok();
}

MATCHER_P2(FailsWith, code, text, "") {
  *result_listener << "code " << arg.error_code() << ": " << arg.error_message();
  return arg.error_code() == code && arg.error_message().find(text) != std::string::npos;
}

}  // namespace larder::test
