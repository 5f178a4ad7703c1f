#include "tests/client/cli/fixture.h"

namespace larder::test {

using testing::AllOf;
using testing::Field;

namespace {

testing::Matcher<ProcessResult> MatchesProcessResult(int status,
                                                     const testing::Matcher<std::string>& output,
                                                     const testing::Matcher<std::string>& errors) {
  return AllOf(Field("status", &ProcessResult::status, status),
               Field("output", &ProcessResult::output, output),
               Field("errors", &ProcessResult::errors, errors));
}

}  // namespace

Arguments MakeCliCommand(const std::filesystem::path& dir, const Arguments& arguments) {
  Arguments command = {GetProgramPath("larder"), "--dir", dir};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

testing::Matcher<ProcessResult> HasOutput(const testing::Matcher<std::string>& output, int status) {
  return MatchesProcessResult(status, output, "");
}

testing::Matcher<ProcessResult> IsMiss() { return HasOutput("", 1); }

testing::Matcher<ProcessResult> FailsWith(const std::string& text) {
  return MatchesProcessResult(
      2, "", AllOf(testing::MatchesRegex("larder: [^\n]+\n"), testing::HasSubstr(text)));
}

void PrintTo(const ProcessResult& result, std::ostream* out) {
  *out << "status " << result.status << ", output "
       << testing::PrintToString(result.output.substr(0, 2000)) << ", errors "
       << testing::PrintToString(result.errors);
}

Arguments CliTest::MakeCommand(Arguments arguments) const {
  arguments.insert(arguments.begin(), {"--timeout", "20s"});
  return MakeCliCommand(daemon.dir(), arguments);
}

}  // namespace larder::test
