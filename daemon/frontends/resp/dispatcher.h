#pragma once

#include <cstdint>
#include <vector>

#include "daemon/frontends/resp/call.h"

namespace larder::resp {

// Executes the requests in a session's input, one batch per critical section, and appends the
// replies to its output. Does no I/O. Each thread has its own instance.
class Dispatcher {
 public:
  enum class Outcome : std::uint8_t {
    kNeedsInput,
    kHasMore,
    kNeedsWorker,  // The next request must run on a worker thread.
  };

  // `mode` is kInline or kYielding.
  Dispatcher(SessionRegistry& registry, Call::ExecutionMode mode)
      : registry_(registry), mode_(mode) {}

  Outcome ServeBatch(Session& session);

 private:
  struct Request {
    const Command* command;  // Null if the request is unknown or empty.
    std::size_t first_argument_index;
    std::size_t argument_count;
    std::size_t bytes;
  };

  // Returns whether more requests may follow. Throws ProtocolError if the first is malformed.
  bool ParseBatch(Session& session);
  void PrefetchKeys(Store& store);
  void ServeRequest(Call& call, const Request& request);
  Arguments GetArguments(const Request& request) const {
    return Arguments(arguments_.views)
        .subspan(request.first_argument_index, request.argument_count);
  }

  SessionRegistry& registry_;
  const Call::ExecutionMode mode_;
  ArgumentList arguments_;
  std::vector<Request> batch_;
  std::vector<Key> keys_;
};

}  // namespace larder::resp
