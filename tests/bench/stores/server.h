// What the stores with a server process have in common.
#pragma once

#include <string>
#include <vector>

#include "tests/bench/stores/store.h"
#include "tests/support/child_process.h"
#include "tests/support/temp_dir.h"

namespace larder::bench {

// Standard output of a command that must succeed.
std::string GetCommandOutput(const std::vector<std::string>& command);

// The first dotted number in what `program --version` prints.
std::string GetProgramVersion(const std::string& program);

// A server on a unix socket in a temporary directory.
class SocketServer : public Store {
 public:
  // `command` ends with the flag that takes the socket's path. Returns once the server listens.
  explicit SocketServer(std::vector<std::string> command);

  std::string GetAddress() const final { return socket_; }
  std::optional<pid_t> GetServerPid() final { return process_.pid(); }

 private:
  test::TempDir dir_;
  std::string socket_ = dir_.path() / "server.sock";
  test::ChildProcess process_;
};

}  // namespace larder::bench
