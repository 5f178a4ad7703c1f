#include <nlohmann/json.hpp>

#include "tests/client/cli/fixture.h"

namespace larder::test {
namespace {

using nlohmann::json;
using testing::AnyOf;
using testing::MatchesRegex;
using namespace std::string_literals;

using EntriesTest = CliTest;

TEST_F(EntriesTest, PipedValuesKeepTheirExactBytes) {
  std::string value;
  for (int i = 0; i < 1'000'000; ++i) value.push_back(static_cast<char>(i % 257));
  ASSERT_THAT(RunCli({"set", "blob"}, value + "\n"), HasOutput(""));
  EXPECT_TRUE(RunCli({"get", "blob"}).output == value + "\n");
}

TEST_F(EntriesTest, AnEmptyArgumentIsAValueAndNotARequestToReadInput) {
  ASSERT_THAT(RunCli({"set", "", ""}, "input"), HasOutput(""));
  EXPECT_THAT(RunCli({"get", ""}), HasOutput(""));
}

TEST_F(EntriesTest, ParserMetacharactersAndCommandNamesAreValidKeysAndValues) {
  for (const char* argument : {"[a,b]", "[]", "{}", "++", "%%", "-", "-5", "a=b", "stats", "get"}) {
    ASSERT_THAT(RunCli({"set", argument, argument}), HasOutput("")) << argument;
    EXPECT_THAT(RunCli({"get", argument}), HasOutput(argument));
    EXPECT_THAT(RunCli({"del", argument}), HasOutput("1\n")) << argument;
  }
  ASSERT_THAT(RunCli({"set", "--", "--ttl", "-x"}), HasOutput(""));
  EXPECT_THAT(RunCli({"get", "--", "--ttl"}), HasOutput("-x"));
  EXPECT_THAT(RunCli({"del", "absent", "--", "--ttl"}), HasOutput("1\n"));
}

TEST_F(EntriesTest, AMissIsSilentAndExitsWithOne) {
  for (const Arguments& arguments : std::vector<Arguments>{{"get", "k"},
                                                           {"ttl", "k"},
                                                           {"inspect", "k"},
                                                           {"persist", "k"},
                                                           {"expire", "k", "1m"},
                                                           {"set", "k", "v", "--if-present"},
                                                           {"incr", "k", "--if-present"}}) {
    EXPECT_THAT(RunCli(arguments), IsMiss()) << arguments[0];
  }
  EXPECT_THAT(RunCli({"exists", "k"}), HasOutput("no\n", 1));
  EXPECT_THAT(RunCli({"del", "k"}), HasOutput("0\n", 1));
  EXPECT_THAT(RunCli({"get", "k", "--json"}), HasOutput("null\n", 1));
}

TEST_F(EntriesTest, SetHonoursItsConditions) {
  EXPECT_THAT(RunCli({"set", "k", "first", "--if-absent"}), HasOutput(""));
  EXPECT_THAT(RunCli({"set", "k", "second", "--if-absent"}), IsMiss());
  EXPECT_THAT(RunCli({"get", "k"}), HasOutput("first"));
  EXPECT_THAT(RunCli({"set", "k", "third", "--if-present"}), HasOutput(""));
  EXPECT_THAT(RunCli({"get", "k"}), HasOutput("third"));
}

TEST_F(EntriesTest, TtlsAreSetKeptChangedAndRemoved) {
  ASSERT_THAT(RunCli({"set", "k", "v", "--ttl", "2h30m"}), HasOutput(""));
  ASSERT_THAT(RunCli({"set", "k", "w", "--keep-ttl"}), HasOutput(""));
  EXPECT_THAT(RunCli({"ttl", "k"}), HasOutput(MatchesRegex("2h[23][0-9]m.*\n")));
  ASSERT_THAT(RunCli({"expire", "k", "600"}), HasOutput(""));
  EXPECT_NEAR(json::parse(RunCli({"ttl", "k", "--json"}).output).at("ttl_ms"), 570'000, 30'000);
  ASSERT_THAT(RunCli({"persist", "k"}), HasOutput(""));
  EXPECT_THAT(RunCli({"ttl", "k"}), HasOutput("none\n"));
  EXPECT_THAT(RunCli({"ttl", "k", "--json"}), HasOutput("{\"ttl_ms\":null}\n"));
  ASSERT_THAT(RunCli({"expire", "k", "1ms"}), HasOutput(""));
  EXPECT_TRUE(WaitUntil([&] { return RunCli({"get", "k"}).status == 1; }));
}

TEST_F(EntriesTest, DelCountsTheKeysThatWerePresent) {
  for (const char* key : {"a", "b", "c"}) SetValue(key, "v");
  EXPECT_THAT(RunCli({"del", "a", "absent", "b"}), HasOutput("2\n"));
  EXPECT_THAT(RunCli({"exists", "b"}), HasOutput("no\n", 1));
  EXPECT_THAT(RunCli({"exists", "c"}), HasOutput("yes\n"));
}

TEST_F(EntriesTest, IncrAddsPositiveAndNegativeDeltas) {
  EXPECT_THAT(RunCli({"incr", "n"}), HasOutput("1\n"));
  EXPECT_THAT(RunCli({"incr", "n", "-5"}), HasOutput("-4\n"));
  EXPECT_THAT(RunCli({"incr", "m", "2", "--initial", "-10", "--ttl", "1h30m", "--json"}),
              HasOutput("{\"value\":-8}\n"));
  EXPECT_THAT(RunCli({"ttl", "m"}), HasOutput(MatchesRegex("1h.*")));
}

TEST_F(EntriesTest, ARejectedWriteKeepsTheOldValue) {
  SetValue("k", "old");
  EXPECT_THAT(RunCli({"incr", "k"}), FailsWith("integer"));
  EXPECT_THAT(RunCli({"set", "k"}, std::string(9 << 20, 'x')), FailsWith("maxmemory"));
  EXPECT_THAT(RunCli({"set", std::string(65'536, 'k'), "v"}), FailsWith("key"));
  EXPECT_THAT(RunCli({"get", "k"}), HasOutput("old"));
}

TEST_F(EntriesTest, UnboundedInputAFullDiskAndClosedStreamsAreErrors) {
  const auto run_redirected = [&](const std::string& redirection, const Arguments& arguments) {
    Arguments command = MakeCommand(arguments);
    command.insert(command.begin(), {"sh", "-c", "exec \"$@\" " + redirection, "sh"});
    return RunProcess(command);
  };
  SetValue("k", "v");
  EXPECT_THAT(run_redirected("</dev/zero", {"set", "k"}), FailsWith("512 MiB"));
  EXPECT_THAT(run_redirected(">/dev/full", {"get", "k"}), FailsWith("cannot write"));
  EXPECT_THAT(run_redirected("<&-", {"set", "k"}), FailsWith("cannot read the value"));
  EXPECT_THAT(run_redirected(">&-", {"dump", "-"}), FailsWith("Bad file descriptor"));
  for (const char* redirection : {"2>&-", "2>/dev/full"}) {
    EXPECT_THAT(run_redirected(redirection, {"incr", "k"}), HasOutput("", 2));
  }
}

TEST_F(EntriesTest, ScanListsKeysByPrefix) {
  for (const char* key : {"a:1", "a:2", "b\nc"}) SetValue(key, "v");
  EXPECT_THAT(RunCli({"scan", "a:"}), HasOutput(AnyOf("a:1\na:2\n", "a:2\na:1\n")));
  EXPECT_THAT(RunCli({"scan", "a:", "--limit", "1"}), HasOutput(AnyOf("a:1\n", "a:2\n")));
  EXPECT_THAT(RunCli({"scan", "b", "-0"}), HasOutput("b\nc\0"s));
  EXPECT_THAT(RunCli({"scan", "z"}), HasOutput(""));
  EXPECT_EQ(json::parse(RunCli({"scan", "--json"}).output).size(), 3);
  EXPECT_THAT(RunCli({"scan", "z", "--json"}), HasOutput("[]\n"));
}

TEST_F(EntriesTest, ScanOmitsKeysThatContainTheTerminatorAndFails) {
  for (const char* key : {"a", "b\nc"}) SetValue(key, "v");
  const ProcessResult scan = RunCli({"scan"});
  EXPECT_EQ(scan.status, 2);
  EXPECT_EQ(scan.output, "a\n");
  EXPECT_THAT(scan.errors, testing::HasSubstr("a newline (1 in all); list them with -0"));
}

TEST_F(EntriesTest, JsonOutputPreservesBinaryKeysAndValues) {
  SetValue("text", "é\0\n"s);
  SetValue("\xfe", "\xff\x00"s);
  EXPECT_EQ(json::parse(RunCli({"get", "text", "--json"}).output),
            json({{"key", "text"}, {"value", "é\0\n"s}}));
  EXPECT_EQ(json::parse(RunCli({"get", "\xfe", "--json"}).output),
            json({{"key_base64", "/g=="}, {"value_base64", "/wA="}}));
}

TEST_F(EntriesTest, InspectShowsWhatThePolicyTracks) {
  SetValue("k", std::string(2048, 'x'));
  ASSERT_EQ(RunCli({"config", "set", "maxmemory-policy", "allkeys-lru"}).status, 0);
  EXPECT_THAT(RunCli({"inspect", "k"}), HasOutput(testing::ContainsRegex("value_bytes +2 KiB\n")));
  json entry = json::parse(RunCli({"inspect", "k", "--json"}).output);
  EXPECT_EQ(entry.at("value_bytes"), 2048);
  EXPECT_GT(entry.at("memory_bytes"), 2048);
  EXPECT_TRUE(entry.at("ttl_ms").is_null());
  EXPECT_TRUE(entry.at("idle_ms").is_number());
  EXPECT_TRUE(entry.at("frequency").is_null());

  ASSERT_EQ(RunCli({"config", "set", "maxmemory-policy", "allkeys-lfu"}).status, 0);
  entry = json::parse(RunCli({"inspect", "k", "--json"}).output);
  EXPECT_TRUE(entry.at("idle_ms").is_null());
  EXPECT_TRUE(entry.at("frequency").is_number());
}

TEST_F(EntriesTest, StatsAreOneFlatObject) {
  SetValue("k", "v");
  ASSERT_THAT(RunCli({"get", "k"}), HasOutput("v"));
  ASSERT_THAT(RunCli({"get", "absent"}), IsMiss());
  const json stats = json::parse(RunCli({"stats", "--json"}).output);
  EXPECT_EQ(stats.at("keys"), 1);
  EXPECT_EQ(stats.at("keyspace_hits"), 1);
  EXPECT_EQ(stats.at("keyspace_misses"), 1);
  EXPECT_EQ(stats.at("maxmemory"), 8 << 20);
  EXPECT_EQ(stats.at("maxmemory_policy"), "noeviction");
  for (const char* name :
       {"used_memory", "segment_resident_bytes", "evicted_keys", "expired_keys"}) {
    EXPECT_TRUE(stats.at(name).is_number_unsigned()) << name;
  }
  for (const json& value : stats) EXPECT_TRUE(value.is_primitive());
}

}  // namespace
}  // namespace larder::test
