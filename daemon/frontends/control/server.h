#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "daemon/frontends/context.h"
#include "daemon/frontends/control/tls_endpoint.h"

namespace larder {

// The gRPC control plane, with reflection and health, on the control socket in `dir` and on `tcp`.
class ControlServer {
 public:
  // Throws std::runtime_error if it cannot listen.
  ControlServer(const std::filesystem::path& dir, const std::optional<TlsEndpoint>& tcp,
                const FrontendContext& context);
  // Waits up to kShutdownGracePeriod for calls in progress, then cancels them.
  ~ControlServer();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace larder
