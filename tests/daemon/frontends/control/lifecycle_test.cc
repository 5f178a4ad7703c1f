// Startup, logging, shutdown, reload and service manager notifications of larderd.
#include <larder/client.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "proto/ipc/directory.h"
#include "tests/daemon/frontends/control/control_client.h"

namespace larder::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

ProcessResult RunDaemon(std::vector<std::string> flags, const ChildOptions& options = {}) {
  flags.insert(flags.begin(), GetProgramPath("larderd"));
  return RunProcess(flags, "", options);
}

// Expects startup to fail with a one-line error, and returns it.
std::string GetStartupError(const std::vector<std::string>& flags,
                            const ChildOptions& options = {}) {
  const ProcessResult daemon = RunDaemon(flags, options);
  EXPECT_EQ(daemon.status, 1);
  EXPECT_EQ(std::ranges::count(daemon.errors, '\n'), 1) << daemon.errors;
  return daemon.errors;
}

Client OpenClient(const DaemonProcess& daemon) {
  return Client::Open(daemon.dir(), {.timeout = kTestTimeout}).value();
}

TEST(StartTest, PrintsHelpAndVersion) {
  EXPECT_THAT(RunDaemon({"--version"}).output, ContainsRegex("^larderd [0-9]+\\.[0-9]+"));
  const ProcessResult help = RunDaemon({"--help"});
  EXPECT_EQ(help.status, 0);
  EXPECT_THAT(help.output, AllOf(HasSubstr("--maxmemory SIZE"), HasSubstr("allkeys-lfu")));
}

TEST(StartTest, CheckValidatesSettingsAndCreatesNoFiles) {
  const TempDir temp;
  const fs::path dir = temp.path() / "cache";
  const ProcessResult check =
      RunDaemon({"--check", "--config", temp.Write("f", "\uFEFFMAXMEMORY\t\"1.5mb\" # small\r\n")},
                {.environment = {{"LARDER_DIR", dir}}});
  EXPECT_EQ(check.status, 0);
  EXPECT_THAT(check.output, HasSubstr(dir.string() + " with maxmemory 1.5 MiB"));
  EXPECT_FALSE(fs::exists(dir));
  EXPECT_THAT(GetStartupError({"--check", "--dir", dir, "--maxmemory", "9999tb"}),
              HasSubstr("lower"));
}

TEST(StartTest, InvalidInputPrintsOneLineWithLocationCauseAndRemedy) {
  const TempDir temp;
  const fs::path dir = temp.path() / "cache";
  const auto get_flags_error = [&](std::vector<std::string> flags) {
    flags.insert(flags.begin(), {"--dir", dir, "--loglevel", "nothing"});
    return GetStartupError(flags);
  };
  const auto get_config_line_error = [&](const std::string& line) {
    return get_flags_error({"--config", temp.Write("my.conf", "# first\n" + line)});
  };
  EXPECT_THAT(get_config_line_error("colour red"),
              HasSubstr("my.conf:2: unknown setting \"colour\"; use one"));
  EXPECT_THAT(get_config_line_error("maxmemory 1,5gb"),
              HasSubstr("my.conf:2: maxmemory cannot be \"1,5gb\""));
  EXPECT_THAT(get_config_line_error("maxmemory 9999tb"), HasSubstr("my.conf:2: a maxmemory of"));
  EXPECT_THAT(get_config_line_error("maxmemory-policy lru"),
              ContainsRegex("my.conf:2: .*allkeys-lru"));
  EXPECT_THAT(get_config_line_error("read-group \xf8\x80\xff"),
              HasSubstr(R"(cannot be "\xf8\x80\xff")"));
  EXPECT_THAT(get_flags_error({"--colour=red"}),
              HasSubstr("command line: unknown setting \"colour\""));
  EXPECT_THAT(get_flags_error({"--maxmemory", "-1"}),
              HasSubstr("command line: maxmemory cannot be"));
  EXPECT_THAT(get_flags_error({"--maxmemory"}), HasSubstr("--help"));
  EXPECT_THAT(get_flags_error({"my.conf"}), HasSubstr("--config FILE"));
  EXPECT_THAT(get_flags_error({"--config", ""}), HasSubstr("--config is empty"));
  EXPECT_THAT(get_flags_error({"--config", dir / "absent"}), HasSubstr("No such file"));
  EXPECT_FALSE(fs::exists(dir));
}

TEST(StartTest, SecondDaemonInSameDirectoryFailsWithoutAffectingTheFirst) {
  const DaemonProcess daemon;
  ASSERT_TRUE(OpenClient(daemon).Set("key", "value"));
  EXPECT_THAT(GetStartupError({"--dir", daemon.dir()}),
              AllOf(HasSubstr(daemon.dir().string()), HasSubstr("already")));
  EXPECT_TRUE(OpenClient(daemon).Exists("key"));
  EXPECT_EQ(ControlClient(daemon).GetStat("keys").integer(), 1);
}

TEST(StartTest, RaisesItsDescriptorLimit) {
  const auto lower_limit = [] {
    const rlimit limit{100, 500};
    ::setrlimit(RLIMIT_NOFILE, &limit);
  };
  DaemonProcess daemon({}, {.child = {.prepare = lower_limit}});
  rlimit limit{};
  ASSERT_EQ(::prlimit(daemon.process().pid(), RLIMIT_NOFILE, nullptr, &limit), 0);
  EXPECT_EQ(limit.rlim_cur, 500);
}

TEST(LogTest, JournalGetsPriorityPrefixAndOtherStreamsGetTimestamp) {
  const auto connect_journal = [] {
    struct stat stream{};
    ::fstat(STDERR_FILENO, &stream);
    const std::string id = std::to_string(stream.st_dev) + ":" + std::to_string(stream.st_ino);
    ::setenv("JOURNAL_STREAM", id.c_str(), 1);
  };
  EXPECT_THAT(GetStartupError({"--check", "x"}, {.prepare = connect_journal}),
              testing::StartsWith("<3>command line"));
  EXPECT_THAT(GetStartupError({"--check", "x"}, {.environment = {{"JOURNAL_STREAM", "0:0"}}}),
              ContainsRegex("^[-0-9]+ [:.0-9]+ error: command line"));
}

TEST(LogTest, ClosedStandardStreamsAreReopenedOnDevNull) {
  const auto close_streams = [] { ::close_range(STDIN_FILENO, STDERR_FILENO, 0); };
  DaemonProcess daemon({}, {.child = {.prepare = close_streams}});
  const fs::path descriptors = fs::path("/proc") / std::to_string(daemon.process().pid()) / "fd";
  for (const char* fd : {"1", "2"}) EXPECT_EQ(read_symlink(descriptors / fd), "/dev/null");
  EXPECT_THAT(ControlClient(daemon).SetConfig({{"maxmemory-samples", "9"}}), Succeeds());
  EXPECT_EQ(daemon.Stop(), 0);
}

TEST(StopTest, SigtermAndSigintStopCleanlyAndKeepEntries) {
  DaemonProcess daemon({}, {.keep_notifications = true});
  ASSERT_TRUE(OpenClient(daemon).Set("key", "value"));
  for (const int signal : {SIGTERM, SIGINT}) {
    daemon.process().Signal(SIGPIPE);
    daemon.process().Signal(signal);
    EXPECT_NE(daemon.WaitForNotification("STOPPING=1"), "");
    EXPECT_EQ(daemon.process().Wait(), 0);
    EXPECT_FALSE(fs::exists(daemon.dir() / kControlSocketName));
    daemon.Start();
    EXPECT_TRUE(OpenClient(daemon).Exists("key"));
  }
}

TEST(NotifyTest, NotifiesWatchdogAndReportsStatus) {
  DaemonProcess daemon(
      {"--maxmemory", "8mb"},
      {.child = {.environment = {{"WATCHDOG_USEC", "400000"}}}, .keep_notifications = true});
  Client client = OpenClient(daemon);
  ASSERT_TRUE(client.Set("key", "value"));
  std::string value;
  for (const char* key : {"key", "key", "key", "absent"}) client.Get(key, value);
  EXPECT_THAT(daemon.WaitForNotification("hit ratio 75.0%"),
              ContainsRegex("^WATCHDOG=1\nSTATUS=keys 1, memory .* of 8 MiB"));
}

class ReloadTest : public testing::Test {
 protected:
  // Returns the notification that ends the reload.
  std::string Reload(std::string_view text) {
    temp.Write("my.conf", text);
    daemon.process().Signal(SIGHUP);
    EXPECT_THAT(daemon.WaitForNotification("RELOADING=1"), HasSubstr("MONOTONIC_USEC="));
    return daemon.WaitForNotification("READY=1");
  }

  TempDir temp;
  DaemonProcess daemon{
      {"--config", temp.Write("my.conf", "maxmemory 8mb\nlfu-decay-time 4"), "--lfu-log-factor=3"},
      {.keep_notifications = true}};
  ControlClient control{daemon};
};

TEST_F(ReloadTest, FileIsAppliedAndFlagsOverrideIt) {
  ASSERT_THAT(control.SetConfig({{"maxmemory-samples", "9"}}), Succeeds());
  EXPECT_THAT(Reload("maxmemory 4mb\nlfu-log-factor 99"), HasSubstr("of 4 MiB"));
  EXPECT_EQ(control.GetSetting("lfu-log-factor"), "3");
  EXPECT_EQ(control.GetSetting("lfu-decay-time"), "1");
  EXPECT_EQ(control.GetSetting("maxmemory-samples"), "5");
  EXPECT_THAT(daemon.GetLog(), HasSubstr("a reload changed maxmemory-samples from \"9\" to \"5\""));
}

TEST_F(ReloadTest, InvalidFileChangesNothingAndIsReported) {
  for (const std::string line : {"colour red", "maxmemory 9999tb", "read-group no-such"}) {
    EXPECT_THAT(Reload("lfu-decay-time 7\n" + line), ContainsRegex("reload failed: .*my.conf:2"));
    EXPECT_EQ(control.GetSetting("lfu-decay-time"), "4");
    EXPECT_EQ(control.GetStat("maxmemory").integer(), 8 << 20);
  }
  EXPECT_THAT(daemon.GetLog(), HasSubstr("my.conf:2: unknown setting \"colour\""));
  EXPECT_THAT(Reload("maxmemory 8mb"), AllOf(HasSubstr("STATUS="), Not(HasSubstr("failed"))));
}

TEST_F(ReloadTest, StartOnlySettingIsNotAppliedAndStaysInTheFile) {
  Reload("control-bind ::1\nmaxmemory 4mb\n");
  EXPECT_EQ(control.GetSetting("control-bind"), "127.0.0.1");
  EXPECT_EQ(control.GetStat("maxmemory").integer(), 4 << 20);
  EXPECT_THAT(daemon.GetLog(), HasSubstr("control-bind has changed in the file; restart"));

  ASSERT_THAT(control.SetConfig({{"lfu-log-factor", "6"}}), Succeeds());
  control.SendRequest(&Stub::SaveConfig);
  EXPECT_EQ(temp.Read("my.conf"), "control-bind ::1\nmaxmemory 4mb\nlfu-log-factor 6\n");
  EXPECT_THAT(daemon.GetLog(), HasSubstr("--lfu-log-factor will override the saved value"));
}

// Mounts a private /dev/shm of Docker's default size for this process and its children.
class SmallShmTest : public testing::Test {
 protected:
  void SetUp() override {
    mounted_ = ::unshare(CLONE_NEWNS) == 0 &&
               ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
               ::mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64m") == 0;
    if (!mounted_) GTEST_SKIP() << "mounting a private /dev/shm needs CAP_SYS_ADMIN";
  }

  void TearDown() override {
    if (mounted_) ::umount2("/dev/shm", MNT_DETACH);
  }

 private:
  bool mounted_ = false;
};

TEST_F(SmallShmTest, DefaultMaxmemoryFitsAndLargerValueIsRejected) {
  const DaemonProcess daemon;
  ControlClient control(daemon);
  EXPECT_EQ(control.GetStat("maxmemory").integer(), 32 << 20);
  EXPECT_THAT(control.SetConfig({{"maxmemory", "64mb"}}),
              FailsWith(grpc::FAILED_PRECONDITION, "of 64 MiB; lower maxmemory to"));
  const TempDir other;
  EXPECT_THAT(GetStartupError({"--dir", other.path(), "--maxmemory", "100mb"}),
              AllOf(HasSubstr("100 MiB"), HasSubstr("of 64 MiB"), HasSubstr("--shm-size")));
}

TEST_F(SmallShmTest, FullSegmentCountsAgainstOthersButNotAgainstItsNextDaemon) {
  DaemonProcess daemon({"--maxmemory", "48mb"});
  Client client = OpenClient(daemon);
  const std::string value(100'000, 'x');
  for (int key = 0; key < 350; ++key) ASSERT_TRUE(client.Set(std::to_string(key), value));
  daemon.Restart();
  EXPECT_EQ(ControlClient(daemon).GetStat("keys").integer(), 350);
  const TempDir other;
  EXPECT_THAT(GetStartupError({"--dir", other.path(), "--maxmemory", "48mb"}),
              HasSubstr("/dev/shm has"));
}

}  // namespace
}  // namespace larder::test
