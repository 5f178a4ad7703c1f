#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>

#include "proto/ipc/segment_name.h"
#include "tests/support/child_process.h"
#include "tests/support/temp_dir.h"

namespace larder::test {
namespace {

using testing::ContainsRegex;

// Emulates a shell's foreground job, even if these tests run in the background with SIGINT ignored.
void BecomeForegroundJob() {
  ::setpgid(0, 0);
  std::signal(SIGINT, SIG_DFL);
}

class DemoTest : public testing::Test {
 protected:
  TempDir temp;
  ChildProcess demo = ChildProcess::Spawn(
      {LARDER_SOURCE_DIR "/client/examples/demo", GetProgramPath("larderd").parent_path()},
      {.environment = {{"TMPDIR", temp.path()}}, .prepare = BecomeForegroundJob});

  void SetUp() override {
    ASSERT_TRUE(demo.WaitForOutput("POLICY")) << demo.GetOutput() << demo.GetErrors();
    segment_ = "/dev/shm/" + ComputeSegmentName(*std::filesystem::directory_iterator(temp.path()));
    ASSERT_TRUE(exists(segment_));
  }

  void TearDown() override {
    EXPECT_EQ(::kill(-demo.pid(), SIGKILL), -1) << "a process was left running";
    EXPECT_FALSE(std::filesystem::remove(segment_));
    EXPECT_TRUE(is_empty(temp.path()));
  }

 private:
  std::filesystem::path segment_;
};

TEST_F(DemoTest, ShowsEvictionsUnderBothPoliciesAndCleansUp) {
  EXPECT_EQ(demo.Wait(4 * kTestTimeout), 0);
  EXPECT_EQ(demo.GetErrors(), "");
  EXPECT_THAT(demo.GetOutput(), ContainsRegex("allkeys-lru [^\n]+% +[1-9]"));
  EXPECT_THAT(demo.GetOutput(), ContainsRegex("allkeys-adaptive [^\n]+% +[1-9]"));
  EXPECT_THAT(demo.GetOutput(), ContainsRegex("allkeys-adaptive [^\n]+ 100.0%"));
}

TEST_F(DemoTest, CleansUpOnCtrlC) {
  ASSERT_EQ(::kill(-demo.pid(), SIGINT), 0);
  EXPECT_EQ(demo.Wait(), 128 + SIGINT);
}

}  // namespace
}  // namespace larder::test
