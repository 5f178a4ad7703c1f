#include <pty.h>
#include <termios.h>
#include <unistd.h>

#include <array>

#include "tests/client/cli/fixture.h"

namespace larder::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using namespace std::string_literals;

class TerminalTest : public CliTest {
 protected:
  // Runs the command on a pseudo-terminal, with `input` queued. `output` holds both streams.
  ProcessResult RunOnTerminal(const Arguments& arguments, std::string_view input = {}) const {
    std::array<int, 2> pty_fds{};
    if (::openpty(&pty_fds[0], &pty_fds[1], nullptr, nullptr, nullptr) != 0) ThrowErrno("openpty");
    const UniqueFd master_fd(pty_fds[0]);
    UniqueFd slave_fd(pty_fds[1]);
    termios attributes{};
    ::tcgetattr(slave_fd.get(), &attributes);
    attributes.c_lflag &= ~ECHO;
    attributes.c_oflag &= ~OPOST;
    ::tcsetattr(slave_fd.get(), TCSANOW, &attributes);
    if (::write(master_fd.get(), input.data(), input.size()) < 0) ThrowErrno("write");

    const auto redirect_streams = [&] {
      for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::dup2(slave_fd.get(), fd);
    };
    ProcessResult result = RunProcess(MakeCommand(arguments), {}, {.prepare = redirect_streams});
    slave_fd.Reset();  // With the slave closed, read fails after the last byte.
    std::array<char, 4096> buffer;
    for (ssize_t size = 0; (size = ::read(master_fd.get(), buffer.data(), buffer.size())) > 0;) {
      result.output.append(buffer.data(), size);
    }
    return result;
  }
};

TEST_F(TerminalTest, KeysAndValuesAreEscaped) {
  const std::string key = "\x1b]0;title\a";
  SetValue(key, "red\x1b[31m\r\n\0\xff"s);
  EXPECT_THAT(RunOnTerminal({"get", key}), HasOutput(R"("red\x1b[31m\r\n\x00\xff")" + "\n"s));
  EXPECT_THAT(RunOnTerminal({"scan"}), HasOutput(R"("\x1b]0;title\x07")" + "\n"s));
  for (const Arguments& arguments : std::vector<Arguments>{{"inspect", key},
                                                           {"scan", "--json"},
                                                           {"get", key + "absent"},
                                                           {"incr", key},
                                                           {"flush", key}}) {
    EXPECT_THAT(RunOnTerminal(arguments, "n\n").output, AllOf(Not(""), Not(HasSubstr("\x1b"))))
        << arguments[0];
  }
}

TEST_F(TerminalTest, PlainTextIsPrintedWithATrailingNewline) {
  SetValue("k", R"({"name": "Zoë"})");
  EXPECT_THAT(RunOnTerminal({"get", "k"}), HasOutput("{\"name\": \"Zoë\"}\n"));
}

TEST_F(TerminalTest, AMissPrintsADiagnostic) {
  EXPECT_THAT(RunOnTerminal({"get", "k"}), HasOutput("larder: k: no such key\n", 1));
}

TEST_F(TerminalTest, SetPromptsForTheValue) {
  EXPECT_THAT(RunOnTerminal({"set", "k"}, "typed\n\x04"), HasOutput(HasSubstr("Ctrl-D")));
  EXPECT_THAT(RunCli({"get", "k"}), HasOutput("typed\n"));
}

TEST_F(TerminalTest, DumpAndLoadShowProgressAndRejectBinaryTerminalIo) {
  SetValue("k", "v");
  const TempDir directory;
  const std::string dump_path = directory.path() / "cache.dump";
  EXPECT_THAT(RunOnTerminal({"dump", dump_path}),
              HasOutput(AllOf(HasSubstr("Dumping 100%"), HasSubstr("\r\x1b[KDumped 1 key"))));
  EXPECT_THAT(RunOnTerminal({"load", dump_path}), HasOutput(HasSubstr("Loading 100%")));
  EXPECT_THAT(RunOnTerminal({"dump", "-"}), HasOutput(HasSubstr("a dump is binary"), 2));
  EXPECT_THAT(RunOnTerminal({"load", "-"}), HasOutput(HasSubstr("cannot be typed"), 2));
}

TEST_F(TerminalTest, FlushRequiresConfirmation) {
  SetValue("k", "v");
  for (const char* response : {"n\n", "\n", "yikes\n", "\x04"}) {
    EXPECT_THAT(
        RunOnTerminal({"flush"}, response),
        HasOutput(AllOf(HasSubstr("every key (1 now)"), HasSubstr("Nothing was deleted")), 1));
  }
  ASSERT_THAT(RunCli({"get", "k"}), HasOutput("v"));
  EXPECT_THAT(RunOnTerminal({"flush"}, "Y\n"), HasOutput(HasSubstr("Deleted 1 key.")));
  EXPECT_THAT(RunCli({"get", "k"}), IsMiss());
}

}  // namespace
}  // namespace larder::test
