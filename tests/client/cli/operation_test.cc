#include <larder/client.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <list>

#include "proto/ipc/directory.h"
#include "proto/ipc/segment_name.h"
#include "proto/text/format.h"
#include "tests/client/cli/fixture.h"

namespace larder::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::MatchesRegex;

using OperationTest = CliTest;

// Whether the process is between two connection attempts, or has exited.
bool IsSleepingOrExited(pid_t pid) {
  std::string status;
  std::getline(std::ifstream(FormatText("/proc/{}/stat", pid)), status);
  return status.contains("(larder) S") || status.contains(") Z");
}

TEST_F(OperationTest, ConfigSetIsAtomic) {
  EXPECT_THAT(RunCli({"config", "set", "maxmemory", "16MiB", "maxmemory-policy", "allkeys-lfu"}),
              HasOutput(ContainsRegex("maxmemory-policy +allkeys-lfu\n")));
  EXPECT_THAT(RunCli({"config", "set", "maxmemory", "4mb", "maxmemory-policy", "newest"}),
              FailsWith("allkeys-lru"));
  EXPECT_THAT(RunCli({"config", "get", "maxmemory"}), HasOutput("16777216\n"));
  EXPECT_THAT(RunCli({"config", "get", "maxmemory-policy", "--json"}),
              HasOutput("{\"maxmemory-policy\":\"allkeys-lfu\"}\n"));
}

TEST_F(OperationTest, ConfigSetRejectsARepeatedSettingAndAppliesNothing) {
  for (const char* name : {"maxmemory-samples", "MAXMEMORY-SAMPLES"}) {
    EXPECT_THAT(RunCli({"config", "set", "maxmemory-samples", "7", name, "9"}),
                FailsWith("maxmemory-samples is given twice"));
  }
  EXPECT_THAT(RunCli({"config", "get", "maxmemory-samples"}), HasOutput("5\n"));
}

TEST_F(OperationTest, RepeatedDaemonFlagLogsAWarningAndTheLastValueApplies) {
  daemon.flags() = {"--maxmemory", "8mb", "--MAXMEMORY=9mb"};
  daemon.Restart();
  EXPECT_THAT(daemon.GetLog(), HasSubstr("command line: maxmemory is set again"));
  EXPECT_THAT(RunCli({"config", "get", "maxmemory"}), HasOutput("9437184\n"));
}

TEST_F(OperationTest, ControlCommandsWaitForADaemonThatStartsWithinTheTimeout) {
  SetValue("k", "v");
  const std::vector<Arguments> commands = {{"stats"},
                                           {"config", "get"},
                                           {"config", "set", "maxmemory-samples", "6"},
                                           {"clients"},
                                           {"inspect", "k"},
                                           {"flush", "absent:", "--yes"},
                                           {"advise"},
                                           {"top", "--once", "--interval", "1ms"}};
  // A killed daemon leaves a socket that refuses connections. A new directory has none.
  for (const bool has_stale_socket : {true, false}) {
    daemon.Kill();
    if (!has_stale_socket) remove(daemon.dir() / kControlSocketName);
    std::list<ChildProcess> processes;
    for (const Arguments& arguments : commands) {
      processes.push_back(ChildProcess::Spawn(MakeCommand(arguments)));
      ASSERT_TRUE(WaitUntil([&] { return IsSleepingOrExited(processes.back().pid()); }));
    }
    daemon.Start();
    for (ChildProcess& process : processes) EXPECT_EQ(process.Wait(), 0) << process.GetErrors();
  }
}

TEST_F(OperationTest, ControlCommandReconnectsIfTheDaemonExitsBeforeResponding) {
  daemon.Pause();
  ChildProcess stats = ChildProcess::Spawn(MakeCommand({"stats"}));
  // gRPC starts its threads after the socket is connected.
  ASSERT_TRUE(WaitUntil([&] {
    return std::distance(
               std::filesystem::directory_iterator(FormatText("/proc/{}/task", stats.pid())), {}) >
           1;
  }));
  daemon.Kill();
  daemon.Start();
  EXPECT_EQ(stats.Wait(), 0) << stats.GetErrors();
}

TEST_F(OperationTest, ConfigGetListsEverySetting) {
  EXPECT_THAT(RunCli({"config", "get"}), HasOutput(AllOf(ContainsRegex("maxmemory-samples +5\n"),
                                                         ContainsRegex("lfu-log-factor +10\n"))));
  EXPECT_THAT(RunCli({"config", "get", "--long", "maxmemory-samples"}),
              HasOutput(MatchesRegex("NAME +VALUE +DEFAULT.*\nmaxmemory-samples +5 +5 +yes .+")));
  EXPECT_THAT(RunCli({"config", "get", "colour"}), FailsWith("colour"));
}

TEST_F(OperationTest, SavedSettingsPersistAcrossARestart) {
  EXPECT_THAT(RunCli({"config", "save"}), FailsWith("--config"));
  const TempDir directory;
  const std::string path = directory.Write("larder.conf", "maxmemory 8mb\n");
  daemon.flags() = {"--config", path};
  daemon.Restart();
  ASSERT_EQ(RunCli({"config", "set", "maxmemory-samples", "9"}).status, 0);
  EXPECT_THAT(RunCli({"config", "save"}), HasOutput("Saved " + path + "\n"));
  daemon.Restart();
  EXPECT_THAT(RunCli({"config", "get", "maxmemory-samples"}), HasOutput("9\n"));
}

TEST_F(OperationTest, RepeatedSettingInTheConfigFileLogsAWarningAtStartAndReload) {
  const TempDir directory;
  daemon.flags() = {"--config", directory.Write("larder.conf", "maxmemory 8mb\nmaxmemory 9mb\n")};
  daemon.Restart();
  EXPECT_THAT(daemon.GetLog(), HasSubstr("larder.conf:2: maxmemory is set again"));
  directory.Write("larder.conf", "maxmemory 8mb\n\nmaxmemory 9mb\n");
  daemon.process().Signal(SIGHUP);
  EXPECT_TRUE(daemon.process().WaitForErrors("larder.conf:3: maxmemory is set again"));
}

TEST_F(OperationTest, StatsUseHumanReadableUnits) {
  EXPECT_THAT(RunCli({"stats"}), HasOutput(ContainsRegex("maxmemory +8 MiB\n")));
}

TEST_F(OperationTest, WatchPrintsALineForEachInterval) {
  EXPECT_THAT(
      RunCli({"stats", "--watch", "--interval", "10ms", "--count", "2"}),
      HasOutput(MatchesRegex("POLICY[^\n]+\n(noeviction +0 [^\n]+ 8 MiB +0 +- +0 +0\n){2}")));
  EXPECT_THAT(RunCli({"stats", "--watch", "--interval", "10ms", "--count", "3", "--json"}),
              HasOutput(MatchesRegex("(\\{[^\n]+\\}\n){3}")));
}

TEST_F(OperationTest, WatchShowsTheHitRatioOfTheLastInterval) {
  SetValue("k", "v");
  ASSERT_THAT(RunCli({"get", "absent"}), IsMiss());
  ChildProcess watch = ChildProcess::Spawn(MakeCommand({"stats", "--watch", "--interval", "20ms"}));
  ASSERT_TRUE(watch.WaitForOutput("POLICY"));
  ASSERT_THAT(RunCli({"get", "k"}), HasOutput("v"));
  EXPECT_TRUE(watch.WaitForOutput("100.0%")) << watch.GetOutput();
  daemon.Kill();
  EXPECT_EQ(watch.Wait(), 2);
  EXPECT_THAT(watch.GetErrors(), HasSubstr("closed the connection"));
}

TEST_F(OperationTest, ClientsAreListedWithTheirRequestCounts) {
  EXPECT_THAT(RunCli({"clients", "--json"}), HasOutput("[]\n"));
  auto client = Client::Open(daemon.dir(), {.timeout = kTestTimeout});
  ASSERT_TRUE(client && client->Set("k", "v"));
  std::string value;
  for (const char* key : {"k", "k", "k", "absent", "absent"}) client->Get(key, value);
  const std::string pid = std::to_string(::getpid());
  EXPECT_THAT(RunCli({"clients"}),
              HasOutput(ContainsRegex(" " + pid + " +[0-9]+ +yes +[^ ]+ +3 +2 +1\n")));
  EXPECT_THAT(RunCli({"clients", "--json"}), HasOutput(HasSubstr("\"pid\":" + pid + ",")));
}

TEST_F(OperationTest, FlushDeletesAPrefixOrEverything) {
  for (const char* key : {"a:1", "a:2", "b:1"}) SetValue(key, "v");
  EXPECT_THAT(RunCli({"flush", "a:", "--yes"}), HasOutput("Deleted 2 keys.\n"));
  EXPECT_THAT(RunCli({"scan"}), HasOutput("b:1\n"));
  EXPECT_THAT(RunCli({"flush", "-y", "--json"}), HasOutput("{\"deleted_keys\":1}\n"));
  EXPECT_THAT(RunCli({"scan"}), HasOutput(""));
}

TEST_F(OperationTest, FlushRejectsPipedConfirmationAndAnEmptyPrefix) {
  SetValue("k", "v");
  EXPECT_THAT(RunCli({"flush"}, "y\n"), FailsWith("--yes"));
  EXPECT_THAT(RunCli({"flush", "", "--yes"}), FailsWith("prefix is empty"));
  EXPECT_THAT(RunCli({"get", "k"}), HasOutput("v"));
}

TEST_F(OperationTest, DestroyRemovesOnlyAStoppedCache) {
  const std::filesystem::path segment = "/dev/shm/" + ComputeSegmentName(daemon.dir());
  SetValue("k", "v");
  EXPECT_THAT(RunCli({"destroy"}), FailsWith("running"));
  EXPECT_THAT(RunCli({"get", "k"}), HasOutput("v"));
  daemon.Stop();
  ASSERT_TRUE(exists(segment));
  EXPECT_THAT(RunCli({"destroy"}), HasOutput(HasSubstr("Removed")));
  EXPECT_FALSE(exists(segment));
  EXPECT_THAT(RunCli({"destroy", "--json"}), HasOutput("{\"destroyed\":false}\n"));
  daemon.Start();
  EXPECT_THAT(RunCli({"get", "k"}), IsMiss());
}

TEST_F(OperationTest, DirOptionOverridesTheEnvironmentVariable) {
  SetValue("k", "v");
  const auto run_with_larder_dir = [](const Arguments& command, const std::string& dir) {
    return RunProcess(command, {}, {.environment = {{"LARDER_DIR", dir}}});
  };
  Arguments get_command = {GetProgramPath("larder"), "get", "k", "--timeout", "20s"};
  EXPECT_THAT(run_with_larder_dir(get_command, daemon.dir()), HasOutput("v"));
  get_command.insert(get_command.end(), {"--dir", daemon.dir()});
  EXPECT_THAT(run_with_larder_dir(get_command, daemon.dir() / "no"), HasOutput("v"));
}

TEST_F(OperationTest, DirectoryNameMayBeLongAndContainUriMetacharacters) {
  const TempDir root;
  const std::filesystem::path link = root.path() / ("a b%20?#" + std::string(150, 'x'));
  create_directory_symlink(daemon.dir(), link);
  EXPECT_THAT(RunProcess(MakeCliCommand(link, {"stats", "--timeout", "20s"})),
              HasOutput(HasSubstr("used_memory")));
}

TEST_F(OperationTest, CommandsTimeOutWhileTheDaemonIsPaused) {
  SetValue("k", "v");
  daemon.Pause();
  for (Arguments arguments : std::vector<Arguments>{{"stats"},
                                                    {"stats", "--watch"},
                                                    {"flush", "--yes"},
                                                    {"config", "get"},
                                                    {"set", "k", "w"}}) {
    arguments.insert(arguments.end(), {"--timeout", "100ms"});
    EXPECT_THAT(RunCli(arguments), FailsWith("paused")) << arguments[0];
  }
  daemon.Resume();
  EXPECT_THAT(RunCli({"get", "k"}), HasOutput("v"));
}

TEST_F(OperationTest, MissingDaemonErrorNamesTheDirectoryAndTheRemedy) {
  daemon.Kill();
  for (const std::filesystem::path& dir : {daemon.dir(), daemon.dir() / "absent"}) {
    for (const Arguments& arguments : {Arguments{"stats", "--timeout", "50ms"},
                                       Arguments{"set", "k", "v", "--timeout", "50ms"}}) {
      EXPECT_THAT(RunProcess(MakeCliCommand(dir, arguments)),
                  AllOf(FailsWith(dir), FailsWith("larderd")));
    }
  }
}

TEST_F(OperationTest, PermissionErrorNamesTheRequiredGroup) {
  if (::geteuid() != 0) GTEST_SKIP() << "acting as another user needs root";
  constexpr gid_t kReadGroup = 61'001;
  const auto run_as_user = [&](gid_t group, const Arguments& arguments) {
    return RunProcess(MakeCommand(arguments), {},
                      {.user = Credentials{.uid = 61'000, .gid = group}});
  };
  SetValue("k", "v");
  ASSERT_EQ(RunCli({"config", "set", "read-group", std::to_string(kReadGroup)}).status, 0);

  EXPECT_THAT(run_as_user(kReadGroup + 1, {"get", "k"}), FailsWith("group"));
  EXPECT_THAT(run_as_user(kReadGroup + 1, {"stats"}), FailsWith("group"));
  EXPECT_THAT(run_as_user(kReadGroup, {"set", "k", "w"}), FailsWith("write-group"));
  EXPECT_THAT(run_as_user(kReadGroup, {"flush", "--yes"}), FailsWith("admin-group"));
  EXPECT_THAT(run_as_user(kReadGroup, {"get", "k"}), HasOutput("v"));

  permissions(daemon.dir(), std::filesystem::perms::owner_all);
  EXPECT_THAT(run_as_user(kReadGroup, {"stats"}), FailsWith("permission denied"));
}

TEST(ConfigSaveTest, SavingAPasswordMakesTheFileUnreadableToOtherUsers) {
  using std::filesystem::perms;
  const TempDir root;
  const std::filesystem::path file = root.Write("larder.conf", "maxmemory 8mb\n");
  permissions(file, perms{0644});
  const DaemonProcess daemon({"--config", file});
  const auto set_and_save = [&](const char* name, const char* value) {
    const std::string program = GetProgramPath("larder");
    EXPECT_EQ(RunProcess({program, "--dir", daemon.dir(), "config", "set", name, value}).status, 0);
    EXPECT_EQ(RunProcess({program, "--dir", daemon.dir(), "config", "save"}).status, 0);
    return status(file).permissions();
  };
  EXPECT_EQ(set_and_save("maxmemory-samples", "7"), perms{0644});
  EXPECT_EQ(set_and_save("requirepass", "secret"), perms{0640});
}

}  // namespace
}  // namespace larder::test
