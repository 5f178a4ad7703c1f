#pragma once

#include <larder/client.h>

#include <string>
#include <string_view>
#include <vector>

#include "tests/support/daemon_process.h"

namespace larder::test {

inline constexpr const char* kMiss = "(miss)";

// Returns the value, kMiss, or "error: " and the message.
std::string ReadValue(const Client& client, std::string_view key);

// A daemon with the upstream `url`, and a client of it. Unless `flags` override them, the timeouts
// are too long to expire during a test.
class Host {
 public:
  explicit Host(const std::string& url, const std::vector<std::string>& flags = {},
                DaemonOptions options = {});

  DaemonProcess& daemon() { return daemon_; }
  const std::filesystem::path& dir() const { return daemon_.dir(); }
  Client& client() { return client_; }
  Client OpenClient(const OpenOptions& options = {.timeout = kTestTimeout}) const;

  std::string Read(std::string_view key) const { return test::ReadValue(client_, key); }
  // The WaitFor methods return false on timeout.
  [[nodiscard]] bool WaitForValue(std::string_view key, std::string_view expected) const;
  [[nodiscard]] bool WaitForStat(std::string_view stat, std::string_view expected) const;
  // Reads until `expected`, which may be kMiss, is returned without a fetch.
  [[nodiscard]] bool WaitForCachedValue(std::string_view key, std::string_view expected) const;

  ProcessResult RunCli(std::vector<std::string> arguments) const;
  std::string GetStat(std::string_view name) const;

 private:
  DaemonProcess daemon_;
  Client client_;
};

}  // namespace larder::test
