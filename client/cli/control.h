#pragma once

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>

#include "client/cli/global_options.h"
#include "larder/v1/control.grpc.pb.h"

namespace larder::cli {

using ControlStub = v1::Control::Stub;

// A client of the daemon's gRPC service. Every call has a deadline, and throws on failure.
class ControlClient {
 public:
  template <typename Request, typename Response>
  using Method = grpc::Status (ControlStub::*)(grpc::ClientContext*, const Request&, Response*);

  // Waits up to `connect_timeout`, by default --timeout, for a daemon that is starting.
  explicit ControlClient(const GlobalOptions& globals) : ControlClient(globals, globals.timeout) {}
  ControlClient(const GlobalOptions& globals, std::chrono::milliseconds connect_timeout);

  // Returns nullopt if the status is NOT_FOUND. The timeout is --timeout, or `min_timeout` if
  // longer.
  template <typename Request, typename Response>
  std::optional<Response> TryCall(Method<Request, Response> method, const Request& request,
                                  std::chrono::milliseconds min_timeout = {}) {
    Response response;
    const auto send_request = [&](grpc::ClientContext& context) {
      return std::invoke(method, *stub_, &context, request, &response);
    };
    if (!SendWithRetry(send_request, std::max(timeout_, min_timeout))) return std::nullopt;
    return response;
  }
  template <typename Request, typename Response>
  Response Call(Method<Request, Response> method, const Request& request = {},
                std::chrono::milliseconds min_timeout = {}) {
    return TryCall(method, request, min_timeout).value();
  }
  v1::StatsResponse GetStats() { return Call(&ControlStub::GetStats); }

 private:
  void CreateStub();
  // Returns false if the status is NOT_FOUND.
  bool SendWithRetry(const std::function<grpc::Status(grpc::ClientContext&)>& send_request,
                     std::chrono::milliseconds timeout);

  std::filesystem::path dir_;
  std::chrono::milliseconds timeout_;
  std::chrono::steady_clock::time_point connect_deadline_;
  std::optional<ControlStub> stub_;
  bool has_response_ = false;
};

// Throws if the daemon does not report the stat `name`.
const v1::Stat& FindStat(const v1::StatsResponse& stats, std::string_view name);

}  // namespace larder::cli
