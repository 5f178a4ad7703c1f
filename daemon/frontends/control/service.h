#pragma once

#include <future>
#include <memory>

#include "daemon/frontends/context.h"
#include "larder/v1/control.grpc.pb.h"

namespace larder {

// Implements the methods of control.proto, which documents them. Current and future WatchStats
// streams end once `streams_ended` is ready.
std::unique_ptr<grpc::Service> MakeControlService(const FrontendContext& context,
                                                  std::shared_future<void> streams_ended);

}  // namespace larder
