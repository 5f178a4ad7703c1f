// Redis's own tools and common libraries, unchanged.
#include <larder/client.h>
#include <pty.h>
#include <unistd.h>

#include <array>

#include "tests/daemon/frontends/resp/fixture.h"

namespace larder::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class ToolsTest : public RespTest {
 protected:
  std::string RunTool(const std::string& tool, Arguments arguments, std::string_view input = {}) {
    arguments.insert(arguments.begin(), {tool, "-s", socket()});
    const ProcessResult result = RunProcess(arguments, input);
    EXPECT_EQ(result.status, 0) << result.output << result.errors;
    return result.output + result.errors;
  }

  std::string ReadDirect(std::string_view key) {
    std::string value;
    EXPECT_TRUE(Client::Open(daemon.dir(), {.timeout = kTestTimeout})->Get(key, value)) << key;
    return value;
  }
};

TEST_F(ToolsTest, RedisCli) {
  EXPECT_EQ(RunTool("redis-cli", {"-3"}, "set a 1\nincr a\n"), "OK\n2\n");
  EXPECT_THAT(RunTool("redis-cli", {"--pipe"},
                      EncodeCommand({"SET", "big", std::string(5000, 'v')}) + "INCR a\r\n"),
              HasSubstr("errors: 0, replies: 2"));
  EXPECT_EQ(ReadDirect("a"), "3");
  EXPECT_EQ(RunTool("redis-cli", {"--scan", "--pattern", "b*"}), "big\n");
  for (const char* mode : {"--memkeys", "--bigkeys"}) {
    EXPECT_THAT(RunTool("redis-cli", {mode}),
                testing::ContainsRegex("Biggest string found '?\"big\""));
  }
  redis({"CONFIG", "SET", "maxmemory-policy", "allkeys-lfu"});
  redis({"GET", "a"});
  EXPECT_THAT(RunTool("redis-cli", {"--hotkeys"}), HasSubstr("keyname: \"a\""));
}

// On a terminal, redis-cli first requests the server's command documentation.
TEST_F(ToolsTest, RedisCliAtATerminal) {
  std::array<int, 2> pty_fds{};
  ASSERT_EQ(::openpty(&pty_fds[0], &pty_fds[1], nullptr, nullptr, nullptr), 0);
  const UniqueFd pty_master(pty_fds[0]);
  const UniqueFd pty_slave(pty_fds[1]);
  constexpr std::string_view kInput = "multi\nincr a\nexec\nquit\n";
  ASSERT_EQ(::write(pty_master.get(), kInput.data(), kInput.size()), kInput.size());
  // Unless TERM is dumb, redis-cli discards input that is already buffered.
  const ProcessResult result =
      RunProcess({"redis-cli", "-s", socket()}, {},
                 {.environment = {{"TERM", "dumb"}, {"REDISCLI_HISTFILE", "/dev/null"}},
                  .prepare = [&] { ::dup2(pty_slave.get(), STDIN_FILENO); }});
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(result.errors, "");
  EXPECT_THAT(result.output, HasSubstr("(TX)> QUEUED"));
  EXPECT_EQ(ReadDirect("a"), "1");
}

TEST_F(ToolsTest, RedisCliLruTest) {
  ChildProcess tool =
      ChildProcess::Spawn({"stdbuf", "-oL", "redis-cli", "-s", socket(), "--lru-test", "1000"});
  EXPECT_TRUE(tool.WaitForOutput("Gets/sec"));
  EXPECT_EQ(tool.GetErrors(), "");
  EXPECT_GT(redis.GetStat("keyspace_hits"), 0);
}

TEST_F(ToolsTest, RedisBenchmark) {
  EXPECT_THAT(
      RunTool("redis-benchmark", {"-q", "-n", "2000", "-P", "8", "-t", "ping,set,get,incr,mset"}),
      AllOf(HasSubstr("MSET (10 keys): "), Not(HasSubstr("WARN"))));
  EXPECT_GE(std::stoi(ReadDirect("counter:__rand_int__")), 2000);
}

TEST_F(ToolsTest, RedisPyAndDjango) {
  const ProcessResult result =
      RunProcess({"/usr/bin/python3",
                  LARDER_SOURCE_DIR "/tests/daemon/frontends/resp/python_clients.py", socket()});
  ASSERT_EQ(result.status, 0) << result.errors;
  EXPECT_EQ(ReadDirect(":1:visits"), "42");
  EXPECT_EQ(ReadDirect("from-redis-py"), "hello");
}

}  // namespace
}  // namespace larder::test
