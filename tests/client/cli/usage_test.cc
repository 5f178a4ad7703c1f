#include <utility>

#include "tests/client/cli/fixture.h"

namespace larder::test {
namespace {

using testing::HasSubstr;

ProcessResult RunWithoutDaemon(const Arguments& arguments) {
  const TempDir empty_directory;
  return RunProcess(MakeCliCommand(empty_directory.path(), arguments));
}

TEST(UsageTest, HelpListsEveryCommandAndEachCommandHasHelp) {
  const ProcessResult help = RunWithoutDaemon({"--help"});
  for (const std::string name :
       {"get", "exists", "ttl", "scan", "set", "del", "incr", "expire", "persist", "inspect",
        "stats", "config", "clients", "flush", "destroy"}) {
    EXPECT_THAT(help, HasOutput(HasSubstr("\n  " + name + " ")));
    EXPECT_THAT(RunWithoutDaemon({name, "--help"}), HasOutput(HasSubstr("Usage: larder " + name)));
  }
}

TEST(UsageTest, VersionIsPrinted) {
  EXPECT_THAT(RunWithoutDaemon({"--version"}),
              HasOutput(testing::MatchesRegex("larder [0-9]+\\.[0-9]+\\.[0-9]+\n")));
}

TEST(UsageTest, InvalidArgumentsAreReportedBeforeConnecting) {
  const std::vector<std::pair<Arguments, std::string>> cases = {
      {{}, "larder --help"},
      {{"config"}, "larder config --help"},
      {{"gte", "k"}, "unknown command gte"},
      {{"get"}, "KEY is required"},
      {{"del"}, "KEY is required"},
      {{"get", "-k"}, "unknown option -k"},
      {{"set", "k", "two", "words"}, "unexpected argument words"},
      {{"set", "k", "v", "--tll", "1s"}, "unknown option --tll"},
      {{"set", "k", "v", "--ttl", "soon"}, "--ttl: soon is not a duration"},
      {{"set", "k", "v", "--ttl", ""}, "is not a duration"},
      {{"set", "k", "v", "--ttl", "0"}, "from 1ms"},
      {{"set", "k", "v", "--ttl", "1s", "--keep-ttl"}, "excludes"},
      {{"set", "k", "v", "--if-absent", "--if-present"}, "excludes"},
      {{"expire", "k", "-1"}, "from 1ms"},
      {{"incr", "k", "1.5"}, "1.5 is not a decimal integer"},
      {{"dump", "-", "--prefix", "a:", "--prefix", "b:"}, "--prefix: given twice"},
      {{"load", "-", "--if-absent", "--replace"}, "excludes"},
      {{"scan", "--limit", "0"}, "the minimum is 1"},
      {{"stats", "--count", "1"}, "requires --watch"},
      {{"stats", "--dir", ""}, "--dir: the name is empty"},
      {{"config", "set", "maxmemory"}, "no value follows maxmemory"},
      {{"config", "get", "\xff"}, "unprintable"},
      {{"\x1b[2J"}, "\\x1b[2J"},
  };
  for (const auto& [arguments, message] : cases) {
    EXPECT_THAT(RunWithoutDaemon(arguments), FailsWith(message));
  }
}

}  // namespace
}  // namespace larder::test
