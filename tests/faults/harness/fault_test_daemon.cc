#include "tests/faults/harness/fault_test_daemon.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <cstdlib>

#include "proto/ipc/segment_name.h"

namespace larder::test {

SharedFaultPlan::SharedFaultPlan()
    : path_(temp_dir_.Write("plan", std::string(sizeof(FaultPlan), '\0'))),
      mapping_(UniqueFd(::open(path_.c_str(), O_RDWR | O_CLOEXEC)).get(), sizeof(FaultPlan),
               Mapping::Access::kReadWrite) {}

DaemonOptions SharedFaultPlan::MakeDaemonOptions() const {
  return {.program = GetProgramPath("larderd-with-faults"),
          .child = {.environment = {{kFaultPlanVariable, path_}}}};
}

FaultTestDaemon::FaultTestDaemon(const std::string& maxmemory, const std::string& policy)
    : DaemonProcess({"--maxmemory", maxmemory, "--maxmemory-policy", policy}, MakeDaemonOptions()) {
}

Client FaultTestDaemon::Connect(const OpenOptions& options) const {
  return GetValueOrThrow(Client::Open(dir(), options));
}

Client FaultTestDaemon::ConnectWithShortTimeout() const {
  Result<Client> client = tl::unexpected(Error{ErrorCode::kUnavailable});
  (void)WaitUntil([&] {
    client = Client::Open(dir(), {.timeout = std::chrono::milliseconds(200)});
    return client.has_value();
  });
  return GetValueOrThrow(std::move(client));
}

std::uint64_t FaultTestDaemon::GetStat(std::string_view name) const {
  const ProcessResult stats =
      RunProcess({GetProgramPath("larder"), "--dir", dir(), "stats", "--json"});
  const std::string label = '"' + std::string(name) + "\":";
  const std::size_t position = stats.output.find(label);
  if (position == std::string::npos)
    throw std::runtime_error("missing stat " + label + " " + stats.errors);
  return std::stoull(stats.output.substr(position + label.size()));
}

std::filesystem::path FaultTestDaemon::segment_path() const {
  return "/dev/shm/" + ComputeSegmentName(dir());
}

std::optional<std::string> ReadValue(const Client& client, std::string_view key) {
  std::string value;
  if (!client.Get(key, value)) return std::nullopt;
  return value;
}

bool WaitUntilStopped(ChildProcess& child) {
  siginfo_t event{};
  return WaitUntil([&] {
           ::waitid(P_PID, child.pid(), &event, WSTOPPED | WEXITED | WNOWAIT | WNOHANG);
           return event.si_pid != 0;
         }) &&
         event.si_code == CLD_STOPPED;
}

std::uint64_t GetEnvironmentNumber(const char* name, std::uint64_t default_value) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : default_value;
}

}  // namespace larder::test
