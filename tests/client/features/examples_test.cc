#include <gmock/gmock.h>

#include "tests/faults/harness/fault_test_daemon.h"

namespace larder::test {
namespace {

using testing::HasSubstr;

class ExamplesTest : public testing::Test {
 protected:
  ProcessResult RunExample(const std::string& name, std::vector<std::string> arguments = {}) {
    arguments.insert(arguments.begin(), GetProgramPath("larder-example-" + name));
    return RunProcess(arguments, {}, child_options);
  }

  FaultTestDaemon daemon{"32mb"};
  const ChildOptions child_options{.environment = {{"LARDER_DIR", daemon.dir()}}};
};

TEST_F(ExamplesTest, HelloComputesItsReportOnce) {
  EXPECT_EQ(RunExample("hello").output, "Hello, Ada\nVisit 1\nComputing the report\nAll is well\n");
  EXPECT_EQ(RunExample("hello").output, "Hello, Ada\nVisit 2\nAll is well\n");
}

TEST_F(ExamplesTest, TheRateLimiterAdmitsExactlyItsLimitAmongProcesses) {
  std::vector<ChildProcess> requests;
  requests.reserve(12);
  for (int i = 0; i < 12; ++i) {
    requests.push_back(
        ChildProcess::Spawn({GetProgramPath("larder-example-rate-limiter"), "ada"}, child_options));
  }
  EXPECT_EQ(
      std::ranges::count_if(requests, [](ChildProcess& request) { return request.Wait() == 0; }),
      5);
  EXPECT_THAT(RunExample("rate-limiter", {"ada"}).output, HasSubstr("Rejected; try again in"));
  EXPECT_EQ(RunExample("rate-limiter", {"grace"}).output, "Allowed; 4 left\n");
}

TEST_F(ExamplesTest, LookupTableReadersSeeNoTornVersion) {
  ChildProcess reader =
      ChildProcess::Spawn({GetProgramPath("larder-example-lookup-table"), "watch"}, child_options);
  for (int version = 1; version <= 5; ++version) {
    ASSERT_EQ(RunExample("lookup-table", {"publish"}).status, 0);
    ASSERT_TRUE(reader.WaitForOutput("Version " + std::to_string(version) + " is consistent"));
    if (version == 3) daemon.Start();
  }
  EXPECT_THAT(reader.GetOutput(), testing::Not(HasSubstr("torn")));
}

}  // namespace
}  // namespace larder::test
