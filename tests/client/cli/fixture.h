#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/child_process.h"
#include "tests/support/daemon_process.h"

namespace larder::test {

using Arguments = std::vector<std::string>;

// Returns the command line `larder --dir <dir> <arguments>`.
Arguments MakeCliCommand(const std::filesystem::path& dir, const Arguments& arguments);

// Exits with `status`, writes matching output, and nothing to standard error.
testing::Matcher<ProcessResult> HasOutput(const testing::Matcher<std::string>& output,
                                          int status = 0);
// Exits with 1 and writes nothing.
testing::Matcher<ProcessResult> IsMiss();
// Exits with 2 and writes one line, which contains `text`, to standard error only.
testing::Matcher<ProcessResult> FailsWith(const std::string& text);

void PrintTo(const ProcessResult& result, std::ostream* out);

class CliTest : public testing::Test {
 protected:
  // Adds a long --timeout to tolerate a loaded host. A --timeout in `arguments` overrides it.
  Arguments MakeCommand(Arguments arguments) const;
  ProcessResult RunCli(const Arguments& arguments, std::string_view input = {}) const {
    return RunProcess(MakeCommand(arguments), input);
  }
  void SetValue(const std::string& key, std::string_view value) const {
    ASSERT_THAT(RunCli({"set", "--", key}, value), HasOutput(""));
  }

  DaemonProcess daemon{{"--maxmemory", "8mb"}};
};

}  // namespace larder::test
