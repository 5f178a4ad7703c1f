#include "tests/support/child_process.h"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>

namespace larder::test {
namespace {

constexpr int kChildFailed = 127;
constexpr int kSignalBase = 128;

UniqueFd CreateCaptureFile() {
  UniqueFd file(::memfd_create("captured", MFD_CLOEXEC));
  if (!file || ::fcntl(file.get(), F_SETFL, O_APPEND) != 0) ThrowErrno("cannot capture output");
  return file;
}

std::string ReadCaptureFile(const UniqueFd& file) {
  std::string text;
  std::array<char, 65536> block;
  while (true) {
    const ssize_t size =
        ::pread(file.get(), block.data(), block.size(), static_cast<off_t>(text.size()));
    if (size <= 0) return text;
    text.append(block.data(), size);
  }
}

void SwitchUser(const Credentials& user) {
  if (::setgroups(user.supplementary_groups.size(), user.supplementary_groups.data()) != 0 ||
      ::setgid(user.gid) != 0 || ::setuid(user.uid) != 0) {
    ThrowErrno("cannot switch to user " + std::to_string(user.uid));
  }
}

int RunChild(const std::function<int()>& body, const ChildOptions& options, pid_t parent) {
  try {
    for (const auto& [name, value] : options.environment) ::setenv(name.c_str(), value.c_str(), 1);
    if (options.prepare) options.prepare();
    if (options.user) SwitchUser(*options.user);
    // Must come last: setuid clears the parent-death signal.
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    return ::getppid() == parent ? body() : kChildFailed;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return kChildFailed;
  }
}

}  // namespace

ChildProcess ChildProcess::Spawn(const std::vector<std::string>& command,
                                 const ChildOptions& options) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& argument : command)
    arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  // Opened before the fork, because `options.user` may lack access to the build directory.
  const UniqueFd program(options.user ? ::open(arguments[0], O_PATH | O_CLOEXEC) : -1);
  return Fork(
      [&]() -> int {
        if (program) ::fexecve(program.get(), arguments.data(), environ);
        ::execvp(arguments[0], arguments.data());
        ThrowErrno("cannot run " + command[0]);
      },
      options);
}

ChildProcess ChildProcess::Fork(const std::function<int()>& body, const ChildOptions& options) {
  // Unlike a pipe, a socket supports MSG_NOSIGNAL, and shutdown() while siblings hold a copy.
  std::array<int, 2> fds{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data()) != 0) {
    ThrowErrno("cannot create the child's stdin socket");
  }
  const UniqueFd child_stdin(fds[0]);
  ChildProcess child;
  child.input_ = UniqueFd(fds[1]);
  child.output_ = CreateCaptureFile();
  child.errors_ = CreateCaptureFile();

  const pid_t parent = ::getpid();
  std::fflush(nullptr);
  child.pid_ = ::fork();
  if (child.pid_ < 0) ThrowErrno("cannot fork");
  if (child.pid_ == 0) {
    // Otherwise a grandchild that waits for EOF on stdin would outlive the test.
    child.input_.Reset();
    ::dup2(child_stdin.get(), STDIN_FILENO);
    ::dup2(child.output_.get(), STDOUT_FILENO);
    ::dup2(child.errors_.get(), STDERR_FILENO);
    std::setvbuf(stdout, nullptr, _IONBF, 0);
    ::_exit(RunChild(body, options, parent));
  }
  child.pidfd_ = UniqueFd(static_cast<int>(::syscall(SYS_pidfd_open, child.pid_, 0)));
  if (!child.pidfd_) ThrowErrno("cannot open a pidfd for the child");
  return child;
}

bool ChildProcess::WriteInput(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(input_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0) return false;
    bytes.remove_prefix(sent);
  }
  return true;
}

void ChildProcess::CloseInput() { ::shutdown(input_.get(), SHUT_WR); }

std::string ChildProcess::GetOutput() const { return ReadCaptureFile(output_); }

std::string ChildProcess::GetErrors() const { return ReadCaptureFile(errors_); }

bool ChildProcess::WaitForOutput(std::string_view text, std::chrono::milliseconds timeout) {
  return WaitForText(output_, text, timeout);
}

bool ChildProcess::WaitForErrors(std::string_view text, std::chrono::milliseconds timeout) {
  return WaitForText(errors_, text, timeout);
}

bool ChildProcess::WaitForText(const UniqueFd& file, std::string_view text,
                               std::chrono::milliseconds timeout) {
  const auto contains_text = [&] { return ReadCaptureFile(file).contains(text); };
  return WaitUntil([&] { return contains_text() || !IsRunning(); }, timeout) && contains_text();
}

void ChildProcess::Signal(int signal) {
  if (pidfd_) ::kill(pid_, signal);
}

void ChildProcess::Pause() {
  if (!pidfd_) return;
  Signal(SIGSTOP);
  siginfo_t event{};
  TEMP_FAILURE_RETRY(::waitid(P_PID, pid_, &event, WSTOPPED | WEXITED | WNOWAIT));
}

void ChildProcess::Resume() { Signal(SIGCONT); }

void ChildProcess::Kill() {
  if (!pidfd_) return;
  Signal(SIGKILL);
  Reap();
}

std::optional<int> ChildProcess::Wait(std::chrono::milliseconds timeout) {
  pollfd exited{.fd = pidfd_.get(), .events = POLLIN};
  if (pidfd_ && TEMP_FAILURE_RETRY(::poll(&exited, 1, static_cast<int>(timeout.count()))) > 0) {
    Reap();
  }
  return status_;
}

void ChildProcess::Reap() {
  int status = 0;
  TEMP_FAILURE_RETRY(::waitpid(pid_, &status, 0));
  status_ = WIFEXITED(status) ? WEXITSTATUS(status) : kSignalBase + WTERMSIG(status);
  pidfd_.Reset();
}

ProcessResult RunProcess(const std::vector<std::string>& command, std::string_view input,
                         const ChildOptions& options) {
  ChildProcess child = ChildProcess::Spawn(command, options);
  child.WriteInput(input);
  child.CloseInput();
  const int status = child.Wait().value_or(kSignalBase + SIGKILL);
  return {.status = status, .output = child.GetOutput(), .errors = child.GetErrors()};
}

std::filesystem::path GetProgramPath(std::string_view name) {
  return std::filesystem::path(LARDER_BIN_DIR) / name;
}

}  // namespace larder::test
