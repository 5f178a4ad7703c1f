#include "tests/support/daemon_process.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <csignal>
#include <stdexcept>

#include "proto/ipc/segment_name.h"

namespace larder::test {
namespace {

UniqueFd BindDatagramSocket(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  ::unlink(path.c_str());
  UniqueFd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      ::chmod(path.c_str(), 0666) != 0) {
    ThrowErrno("cannot listen on " + path);
  }
  return socket;
}

}  // namespace

DaemonProcess::DaemonProcess(std::vector<std::string> flags, DaemonOptions options)
    : flags_(std::move(flags)), options_(std::move(options)) {
  const std::optional<Credentials>& user = options_.child.user;
  if (user && ::chown(root_.path().c_str(), user->uid, user->gid) != 0) {
    ThrowErrno("cannot change the owner of " + root_.path().string());
  }
  try {
    Start();
  } catch (...) {
    CleanUp();
    throw;
  }
}

DaemonProcess::~DaemonProcess() { CleanUp(); }

void DaemonProcess::CleanUp() {
  process_.reset();
  ::shm_unlink(ComputeSegmentName(dir_).c_str());
}

void DaemonProcess::Launch() {
  process_.reset();
  const std::string socket = root_.path() / "notify.sock";
  notifications_ = BindDatagramSocket(socket);
  std::vector<std::string> command = {options_.program, "--dir",
                                      options_.dir_argument.empty() ? dir_ : options_.dir_argument};
  command.insert(command.end(), flags_.begin(), flags_.end());
  ChildOptions child = options_.child;
  child.environment["NOTIFY_SOCKET"] = socket;
  process_ = std::make_unique<ChildProcess>(ChildProcess::Spawn(command, child));
}

void DaemonProcess::Start() {
  Launch();
  if (WaitForNotification("READY=1").empty()) {
    throw std::runtime_error("the daemon did not become ready:\n" + GetLog());
  }
  // close() is not enough, because forked children may hold a copy of the socket.
  if (!options_.keep_notifications) ::shutdown(notifications_.get(), SHUT_RD);
}

int DaemonProcess::Stop() {
  process_->Signal(SIGTERM);
  Resume();
  const std::optional<int> status = process_->Wait();
  if (!status) throw std::runtime_error("the daemon did not stop:\n" + GetLog());
  return *status;
}

void DaemonProcess::Restart() {
  Stop();
  Start();
}

std::string DaemonProcess::WaitForNotification(std::string_view text) {
  std::string found;
  const auto found_or_exited = [&] {
    const bool exited = !process_->IsRunning();
    std::array<char, 4096> buffer;
    while (true) {
      const ssize_t size = ::recv(notifications_.get(), buffer.data(), buffer.size(), 0);
      if (size <= 0) return exited;
      const std::string_view message(buffer.data(), size);
      if (message.contains(text)) {
        found = message;
        return true;
      }
    }
  };
  return WaitUntil(found_or_exited) ? found : "";
}

}  // namespace larder::test
