#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/base/unique_fd.h"
#include "tests/support/wait_until.h"

namespace larder::test {

// Switching to these requires root. The ids need not exist in the user database.
struct Credentials {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> supplementary_groups;
};

struct ChildOptions {
  std::map<std::string, std::string> environment;  // Added to the parent's.
  std::optional<Credentials> user;
  std::function<void()> prepare;  // Runs in the child, before it switches to `user`.
};

// A subprocess whose output is captured in memfds, so its writes never block. It is killed by the
// destructor, or by the kernel when the thread that started it exits.
class ChildProcess {
 public:
  // Runs `command`, searching PATH. On failure the child prints the error and exits with 127.
  static ChildProcess Spawn(const std::vector<std::string>& command,
                            const ChildOptions& options = {});
  // Runs `body` in a forked child, which exits with its result and runs no destructors. If `body`
  // throws, the child prints the error and exits with 127.
  static ChildProcess Fork(const std::function<int()>& body, const ChildOptions& options = {});

  ChildProcess(ChildProcess&&) noexcept = default;
  ChildProcess& operator=(ChildProcess&&) = delete;
  ~ChildProcess() { Kill(); }

  pid_t pid() const { return pid_; }

  // Blocks while the socket buffer is full. Returns false if the child has closed stdin.
  bool WriteInput(std::string_view bytes);
  void CloseInput();

  // Everything written so far to standard output and standard error.
  std::string GetOutput() const;
  std::string GetErrors() const;
  // Returns whether `text` appears before the child exits or `timeout` expires.
  [[nodiscard]] bool WaitForOutput(std::string_view text,
                                   std::chrono::milliseconds timeout = kTestTimeout);
  [[nodiscard]] bool WaitForErrors(std::string_view text,
                                   std::chrono::milliseconds timeout = kTestTimeout);

  void Signal(int signal);
  // Returns once every thread has stopped.
  void Pause();
  void Resume();
  // Sends SIGKILL and reaps.
  void Kill();

  // Returns the exit code, 128 plus the fatal signal, or nullopt if `timeout` expires.
  std::optional<int> Wait(std::chrono::milliseconds timeout = kTestTimeout);
  bool IsRunning() { return !Wait({}); }

 private:
  ChildProcess() = default;
  bool WaitForText(const UniqueFd& file, std::string_view text, std::chrono::milliseconds timeout);
  void Reap();

  pid_t pid_ = 0;
  UniqueFd pidfd_;  // Open until the child is reaped, after which pid_ may be reused.
  std::optional<int> status_;
  UniqueFd input_;
  UniqueFd output_;
  UniqueFd errors_;
};

struct ProcessResult {
  int status = 0;  // As returned by ChildProcess::Wait.
  std::string output;
  std::string errors;
};

// Runs `command` to completion, or kills it after kTestTimeout.
ProcessResult RunProcess(const std::vector<std::string>& command, std::string_view input = {},
                         const ChildOptions& options = {});

// Returns the path of a program in this build, such as "larderd".
std::filesystem::path GetProgramPath(std::string_view name);

}  // namespace larder::test
