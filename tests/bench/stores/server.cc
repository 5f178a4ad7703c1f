#include "tests/bench/stores/server.h"

#include <sys/socket.h>

#include <stdexcept>

#include "proto/base/unix_socket.h"

namespace larder::bench {
namespace {

test::ChildProcess SpawnWithArgument(std::vector<std::string>& command,
                                     const std::string& last_argument) {
  command.push_back(last_argument);
  return test::ChildProcess::Spawn(command);
}

}  // namespace

std::string GetCommandOutput(const std::vector<std::string>& command) {
  const test::ProcessResult result = test::RunProcess(command);
  if (result.status != 0) {
    const std::string cause = result.errors.substr(0, result.errors.find_last_not_of('\n') + 1);
    throw std::runtime_error(command[0] + " failed: " + cause);
  }
  return result.output;
}

std::string GetProgramVersion(const std::string& program) {
  const std::string text = GetCommandOutput({program, "--version"});
  const std::size_t start = text.find_first_of("0123456789");
  if (start == std::string::npos) throw std::runtime_error(program + " printed no version");
  return text.substr(start, text.find_first_not_of("0123456789.", start) - start);
}

SocketServer::SocketServer(std::vector<std::string> command)
    : process_(SpawnWithArgument(command, socket_)) {
  const auto listening_or_exited = [&] {
    return ConnectToSocket(socket_, SOCK_STREAM) || !process_.IsRunning();
  };
  if (!test::WaitUntil(listening_or_exited) || !process_.IsRunning()) {
    throw std::runtime_error(command[0] + " did not start:\n" + process_.GetOutput() +
                             process_.GetErrors());
  }
}

}  // namespace larder::bench
