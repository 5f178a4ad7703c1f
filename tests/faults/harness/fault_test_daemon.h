#pragma once

#include <larder/client.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "proto/base/mapping.h"
#include "tests/faults/harness/fault_plan.h"
#include "tests/support/daemon_process.h"
#include "tests/support/results.h"

namespace larder::test {

// The result of ChildProcess::Wait after SIGKILL.
inline constexpr int kKilledStatus = 128 + SIGKILL;

// Holds the plan file, which must exist before the daemon starts.
class SharedFaultPlan {
 public:
  FaultPlan& plan() const { return *mapping_.data<FaultPlan>(); }

 protected:
  SharedFaultPlan();
  DaemonOptions MakeDaemonOptions() const;

 private:
  TempDir temp_dir_;
  std::filesystem::path path_;
  Mapping mapping_;
};

// A daemon with fault points, and a FaultPlan that persists across restarts.
class FaultTestDaemon : public SharedFaultPlan, public DaemonProcess {
 public:
  explicit FaultTestDaemon(const std::string& maxmemory = "8mb",
                           const std::string& policy = "noeviction");

  // Takes effect at the next start.
  void SetMaxmemory(const std::string& maxmemory) { flags()[1] = maxmemory; }

  // These three throw on failure.
  Client Connect(const OpenOptions& options = {.timeout = kTestTimeout}) const;
  // Uses a 200 ms timeout, and retries Open until it succeeds.
  Client ConnectWithShortTimeout() const;
  std::uint64_t GetStat(std::string_view name) const;

  std::filesystem::path segment_path() const;
};

// Returns the value of `result`, or throws its error message.
template <typename T>
T GetValueOrThrow(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

std::optional<std::string> ReadValue(const Client& client, std::string_view key);

// Returns true if `child` stops, and false if it exits or kTestTimeout expires.
[[nodiscard]] bool WaitUntilStopped(ChildProcess& child);

// Returns the environment variable `name` as a number, or `default_value` if it is unset.
std::uint64_t GetEnvironmentNumber(const char* name, std::uint64_t default_value);

}  // namespace larder::test
