#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "proto/base/unique_fd.h"
#include "tests/support/child_process.h"
#include "tests/support/temp_dir.h"

namespace larder::test {

struct DaemonOptions {
  std::filesystem::path program = GetProgramPath("larderd");
  ChildOptions child;
  std::filesystem::path dir_argument;  // For --dir, if the daemon sees dir() at another path.
  // Keeps WaitForNotification usable after start-up. Unread messages can block the daemon.
  bool keep_notifications = false;
};

// A daemon in a temporary directory. The destructor kills it and removes directory and segment.
class DaemonProcess {
 public:
  // Calls Start. Example `flags`: {"--maxmemory", "8mb"}.
  explicit DaemonProcess(std::vector<std::string> flags = {}, DaemonOptions options = {});
  ~DaemonProcess();

  const std::filesystem::path& dir() const { return dir_; }
  // The current or last process.
  ChildProcess& process() { return *process_; }
  std::string GetLog() const { return process_->GetErrors(); }
  // Changes to these take effect at the next start.
  std::vector<std::string>& flags() { return flags_; }
  DaemonOptions& options() { return options_; }

  // Starts a new process, killing any that still runs, and does not wait for it.
  void Launch();
  // Calls Launch and waits for READY=1. On failure, throws with the daemon's log.
  void Start();
  // Sends SIGTERM and returns the exit status. Throws if the daemon does not exit.
  int Stop();
  // Stops the daemon if it is running, then starts it on the same directory.
  void Restart();
  void Kill() { process_->Kill(); }
  void Pause() { process_->Pause(); }
  void Resume() { process_->Resume(); }

  // Discards sd_notify messages until one contains `text`, and returns it. Returns "" if the daemon
  // exits or kTestTimeout expires first.
  std::string WaitForNotification(std::string_view text);

 private:
  void CleanUp();

  TempDir root_;
  std::filesystem::path dir_ = root_.path() / "cache";
  std::vector<std::string> flags_;
  DaemonOptions options_;
  UniqueFd notifications_;
  std::unique_ptr<ChildProcess> process_;
};

}  // namespace larder::test
