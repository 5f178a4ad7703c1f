// Arguments that are literal text, but look like glob patterns.
#include "tests/client/cli/fixture.h"

namespace larder::test {
namespace {

using testing::HasSubstr;

using WildcardsTest = CliTest;

TEST_F(WildcardsTest, UnmatchedPrefixWithAnAsteriskIsAnError) {
  SetValue("shop:1", "v");
  const TempDir directory;
  const std::string dump_path = directory.Write("cache.dump", "previous");
  for (const Arguments& arguments :
       std::vector<Arguments>{{"flush", "shop:*", "--yes"},
                              {"scan", "shop:*"},
                              {"scan", "shop:*:cart", "--json"},
                              {"dump", dump_path, "--prefix", "shop:*"}}) {
    EXPECT_THAT(RunCli(arguments), FailsWith("before the first wildcard is \"shop:\""))
        << arguments[0];
  }
  EXPECT_THAT(RunCli({"flush", "*", "--yes"}), FailsWith("without a prefix"));
  EXPECT_THAT(RunCli({"scan"}), HasOutput("shop:1\n"));
  EXPECT_EQ(directory.Read("cache.dump"), "previous");
}

TEST_F(WildcardsTest, UnmatchedPrefixWithAnotherWildcardSucceedsWithAWarning) {
  for (const Arguments& arguments :
       std::vector<Arguments>{{"flush", "shop:?", "--yes"}, {"scan", "shop:[12]"}}) {
    const ProcessResult result = RunCli(arguments);
    EXPECT_EQ(result.status, 0);
    EXPECT_THAT(result.errors, HasSubstr("not a glob pattern"));
  }
}

TEST_F(WildcardsTest, MissingKeyWithAnAsteriskIsAMissWithAWarning) {
  SetValue("shop:1", "v");
  for (Arguments arguments : std::vector<Arguments>{
           {"get"}, {"exists"}, {"ttl"}, {"inspect"}, {"del"}, {"persist"}, {"expire", "1h"}}) {
    arguments.insert(arguments.begin() + 1, "shop:*");
    const ProcessResult result = RunCli(arguments);
    EXPECT_EQ(result.status, 1) << arguments[0];
    EXPECT_THAT(result.errors, HasSubstr("not a glob pattern")) << arguments[0];
  }
  EXPECT_THAT(RunCli({"get", "/search?q=[1]"}), IsMiss());
  EXPECT_THAT(RunCli({"del", "shop:1", "blog:*"}).errors, HasSubstr("no key is named blog:*"));
}

TEST_F(WildcardsTest, WildcardCharactersMatchThemselvesWithoutADiagnostic) {
  for (const char* key : {"a*1", "a*2", "ab"}) SetValue(key, "v");
  EXPECT_THAT(RunCli({"set", "a*1", "w", "--if-absent"}), IsMiss());
  EXPECT_THAT(RunCli({"del", "a*2"}), HasOutput("1\n"));
  EXPECT_THAT(RunCli({"scan", "a*"}), HasOutput("a*1\n"));
  EXPECT_THAT(RunCli({"flush", "a*", "--yes"}), HasOutput("Deleted 1 key.\n"));
  EXPECT_THAT(RunCli({"scan"}), HasOutput("ab\n"));
}

}  // namespace
}  // namespace larder::test
