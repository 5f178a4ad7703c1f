#include <thread>

#include "tests/client/tools/fixture.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

// Runs a command in a private tmux server.
class TmuxSession {
 public:
  explicit TmuxSession(const Arguments& command) {
    EXPECT_TRUE(WaitUntil([&] { return std::filesystem::exists(socket_); }));
    Arguments arguments = {"new-session", "-d", "-x",
                           "100",         "-y", "30",
                           "sh",          "-c", "\"$@\"; echo status $?; exec cat",
                           "sh"};
    arguments.insert(arguments.end(), command.begin(), command.end());
    EXPECT_TRUE(WaitUntil([&] { return RunCommand(arguments).status == 0; }));
  }
  ~TmuxSession() {
    RunCommand({"kill-server"});
    server_.Wait();
  }

  ProcessResult RunCommand(Arguments arguments) const {
    arguments.insert(arguments.begin(), {"tmux", "-u", "-N", "-S", socket_});
    return RunProcess(arguments);
  }
  void Resize(int columns, int rows) const {
    RunCommand({"resize-window", "-x", std::to_string(columns), "-y", std::to_string(rows)});
  }
  void ExpectScreen(const testing::Matcher<std::string>& expected) const {
    std::string screen;
    (void)WaitUntil(
        [&] { return expected.Matches(screen = RunCommand({"capture-pane", "-p"}).output); });
    EXPECT_THAT(screen, expected);
  }

 private:
  TempDir dir_;
  std::string socket_ = dir_.path() / "tmux.sock";
  ChildProcess server_ = ChildProcess::Spawn({"tmux", "-D", "-u", "-f", "/dev/null", "-S", socket_},
                                             {.environment = {{"LC_ALL", "C.UTF-8"}}});
};

class TopTest : public OperationTest {
 protected:
  Arguments MakeTopCommand() const { return MakeCommand({"top", "--interval", "50ms"}); }
};

TEST_F(TopTest, ShowsTheBusiestClientAndItsHitRatio) {
  SetValue("k", "v");
  const Client idle_client = OpenClient();
  const ChildProcess busy_process = ChildProcess::Fork([&] {
    const Client client = OpenClient();
    for (std::string value; client.Get("k", value); std::this_thread::sleep_for(100us)) {
    }
    return 0;
  });
  TmuxSession(MakeTopCommand())
      .ExpectScreen(AllOf(ContainsRegex("Reads +[1-9][0-9.k]*/s +hit ratio 100.0%"),
                          HasSubstr("of 8 MiB"),
                          ContainsRegex("WRITES/S\n +" + std::to_string(busy_process.pid()) +
                                        " [^\n]* 100.0% +0\n")));
}

TEST_F(TopTest, FindsTheHottestAndLargestKeysAmongMoreThanOneSample) {
  SetConfig("maxmemory", "32mb");
  SetConfig("maxmemory-policy", "allkeys-lfu");
  SetConfig("lfu-decay-time", "0");
  WriteKeys(120'000, 16);
  Client client = OpenClient();
  const std::string large_value(100'000, 'x');
  for (int i = 1; i <= 3; ++i) {
    const std::string key = "key:" + std::to_string(i);
    client.Apply({{Write::SetFrequency(key, 200 - i),
                   Write::Set(key + "big", large_value.substr(i * 25'000))}});
  }
  const TmuxSession tmux(MakeTopCommand());
  tmux.ExpectScreen(
      AllOf(HasSubstr("used most often"), ContainsRegex("KEY\n +199  key:1 [^\n]*KiB  key:1big\n"
                                                        " +198  key:2 [^\n]*key:2big\n"
                                                        " +197  key:3 [^\n]*key:3big\n")));
  ASSERT_TRUE(client.Delete("key:1"));
  tmux.ExpectScreen(ContainsRegex("KEY\n +198  key:2 "));
  SetConfig("maxmemory-policy", "allkeys-lrm");
  tmux.ExpectScreen(HasSubstr("written most recently"));
}

TEST_F(TopTest, UnderLruAContinuouslyReadKeyRanksFirst) {
  SetConfig("maxmemory-policy", "allkeys-lru");
  WriteKeys(20'000);
  const ChildProcess busy_process = ChildProcess::Fork([&] {
    Client client = OpenClient();
    std::string value;
    for (int i = 0; client.Get("key:7", value); ++i) {
      client.Set("once:" + std::to_string(i), "v");
      std::this_thread::sleep_for(100us);
    }
    return 0;
  });
  TmuxSession(MakeTopCommand()).ExpectScreen(ContainsRegex("KEY\n +<1s  key:7 "));
}

TEST_F(TopTest, KeysAreEscapedAndTruncated) {
  SetValue("\x1b[2J\n%s", "v");
  SetValue("日本語", "v");
  SetValue(std::string(60'000, 'k'), "v");
  TmuxSession(MakeTopCommand())
      .ExpectScreen(AllOf(HasSubstr(R"("\x1b[2J\n%s")"), HasSubstr("日本語"), HasSubstr("kkk>")));
  EXPECT_THAT(RunProcess(MakeTopCommand(), {}, {.environment = {{"LC_ALL", "C"}}}),
              HasOutput(AllOf(HasSubstr("used most recently"), HasSubstr(R"(\xe6\x97\xa5)"),
                              Not(HasSubstr("\x1b")))));
}

TEST_F(TopTest, HandlesTerminalResizeDaemonRestartAndQuit) {
  SetValue("the-key", "v");
  const TmuxSession tmux(MakeTopCommand());
  const auto side_by_side = ContainsRegex("Hottest keys[^\n]*Largest keys");
  tmux.ExpectScreen(side_by_side);
  tmux.Resize(50, 30);
  tmux.ExpectScreen(HasSubstr("\nLargest keys\n"));
  tmux.Resize(3, 2);
  tmux.ExpectScreen("La>\nMe>\n");
  tmux.Resize(120, 40);
  tmux.ExpectScreen(side_by_side);

  daemon.Kill();
  tmux.ExpectScreen(AllOf(HasSubstr("waiting for the daemon"), Not(HasSubstr("the-key"))));
  EXPECT_THAT(RunCli({"top", "--timeout", "50ms"}), FailsWith("no daemon is running"));
  daemon.Start();
  tmux.ExpectScreen(HasSubstr("the-key"));
  tmux.RunCommand({"send-keys", "q"});
  tmux.ExpectScreen(AllOf(HasSubstr("status 0"), Not(HasSubstr("Memory"))));
}

TEST_F(TopTest, ReadPermissionShowsEverythingExceptClients) {
  if (::geteuid() != 0) GTEST_SKIP() << "acting as another user needs root";
  SetValue("the-key", "v");
  SetConfig("read-group", "61001");
  EXPECT_THAT(RunProcess(MakeTopCommand(), {}, {.user = Credentials{61'000, 61'001}}),
              HasOutput(AllOf(HasSubstr("the-key"), HasSubstr("may not administer"))));
}

}  // namespace
}  // namespace larder::test
