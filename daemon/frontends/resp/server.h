#pragma once

#include <chrono>
#include <memory>

namespace larder {
struct FrontendContext;
}  // namespace larder

namespace larder::resp {

// Serves RESP on resp.sock and on a loopback port. Starts no thread if both are disabled.
class Server {
 public:
  // Throws std::runtime_error if it cannot listen.
  explicit Server(const FrontendContext& context);
  ~Server();

  // Whether the event loop, if there is one, runs a handler within `timeout`.
  bool CheckLiveness(std::chrono::milliseconds timeout) const;

 private:
  class Listeners;
  std::unique_ptr<Listeners> listeners_;
};

}  // namespace larder::resp
