// Without options, dump exposes no entry to other users, and load overwrites no newer value.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/client/cli/fixture.h"

namespace larder::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

// Dates from 2020, and has "plain" with the value "Ada" among its 3 unexpired keys.
constexpr const char* kOldDumpPath = LARDER_SOURCE_DIR "/tests/client/tools/version-1.dump";

using DumpDefaultsTest = CliTest;

TEST_F(DumpDefaultsTest, DumpFromBeforeTheDaemonStartedKeepsNewerValuesUnlessReplaceIsGiven) {
  SetValue("plain", "newer");
  const ProcessResult load = RunCli({"load", kOldDumpPath});
  EXPECT_EQ(load.status, 0);
  EXPECT_THAT(load.output, HasSubstr("Loaded 2 keys"));
  EXPECT_THAT(load.errors, HasSubstr("--replace"));
  EXPECT_THAT(RunCli({"get", "plain"}), HasOutput("newer"));
  EXPECT_THAT(RunCli({"load", "--replace", kOldDumpPath}), HasOutput(HasSubstr("Loaded 3 keys")));
  EXPECT_THAT(RunCli({"get", "plain"}), HasOutput("Ada"));
}

TEST_F(DumpDefaultsTest, OldDumpReplacesEntriesThatTheDaemonOnlyAdopted) {
  SetValue("plain", "adopted");
  daemon.Restart();
  EXPECT_THAT(RunCli({"load", kOldDumpPath}), HasOutput(HasSubstr("Loaded 3 keys")));
  EXPECT_THAT(RunCli({"get", "plain"}), HasOutput("Ada"));
}

TEST_F(DumpDefaultsTest, DumpOfTheRunningDaemonReplacesExistingKeys) {
  SetValue("k", "dumped");
  const std::string dump = RunCli({"dump", "-"}).output;
  SetValue("k", "changed");
  EXPECT_THAT(RunCli({"load", "-"}, dump), HasOutput("Loaded 1 key.\n"));
  EXPECT_THAT(RunCli({"get", "k"}), HasOutput("dumped"));
}

TEST_F(DumpDefaultsTest, RedirectedOutputFileLosesGroupAndOtherPermissions) {
  const TempDir directory;
  const std::string path = directory.Write("cache.dump", "");
  fs::permissions(path, fs::perms{0664});
  const auto redirect_output = [&] { ::dup2(::open(path.c_str(), O_WRONLY), STDOUT_FILENO); };
  EXPECT_THAT(RunProcess(MakeCommand({"dump", "-"}), {}, {.prepare = redirect_output}),
              HasOutput(""));
  EXPECT_EQ(fs::status(path).permissions(), fs::perms{0600});
}

TEST_F(DumpDefaultsTest, FileOfAnotherUserIsRejectedOnlyInAWorldWritableDirectory) {
  if (::geteuid() != 0) GTEST_SKIP() << "chown needs root";
  constexpr uid_t kOtherUid = 61'000;
  const TempDir directory;
  const std::string fifo_path = directory.path() / "fifo";
  const std::string dump_path = directory.path() / "cache.dump";
  ASSERT_EQ(::mkfifo(fifo_path.c_str(), 0666), 0);
  fs::copy_file(kOldDumpPath, dump_path);
  for (const std::string& path : {fifo_path, dump_path}) {
    ASSERT_EQ(::chown(path.c_str(), kOtherUid, kOtherUid), 0);
  }
  const Arguments check_command = MakeCommand({"load", "--check", dump_path});
  EXPECT_THAT(RunProcess(check_command), HasOutput(HasSubstr("intact")));

  fs::permissions(directory.path(), fs::perms{01777});
  EXPECT_THAT(RunCli({"dump", fifo_path}), FailsWith("world-writable directory"));
  EXPECT_THAT(RunCli({"load", dump_path}), FailsWith("world-writable directory"));
  EXPECT_THAT(
      RunProcess(check_command, {}, {.environment = {{"SUDO_UID", std::to_string(kOtherUid)}}}),
      HasOutput(HasSubstr("intact")));
}

}  // namespace
}  // namespace larder::test
