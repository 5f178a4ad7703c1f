#include "daemon/config/syntax.h"

#include <gmock/gmock.h>

#include "tests/daemon/config/config_error.h"

namespace larder::test {
namespace {

using testing::StartsWith;
using namespace std::string_view_literals;

std::string ParseAndFormat(std::string_view text) {
  std::string formatted;
  for (const Directive& directive : ParseDirectives(text, "f")) {
    formatted += directive.assignment.name + "=" + directive.assignment.value + ";";
  }
  return formatted;
}

std::string GetSyntaxError(std::string_view text) {
  return CaptureConfigError([&] { ParseAndFormat(text); });
}

TEST(SyntaxTest, LineEndingBomWhitespaceAndQuotingVariantsParseIdentically) {
  for (const std::string_view text : {
           "one 1\ntwo 2\n",
           "one 1\ntwo 2",
           "one 1\r\ntwo 2\r\n",
           "one 1\rtwo 2\r",
           "\uFEFFone 1\ntwo 2\n",
           "\uFEFF# it's a comment\none 1\n\uFEFFtwo 2\n",
           "\t one\t\t1 \t\n\n  \n two\u00A02\u00A0\n",
           "ONE 1\nTwo 2\n",
           "one \"1\"\n'two' '2'\n",
           "one 1 # \"why\n  # two 3\ntwo \"2\"# why\n",
           "one=1\ntwo = 2\n",
           "one: 1\ntwo:\t2\n",
       }) {
    EXPECT_EQ(ParseAndFormat(text), "one=1;two=2;") << text;
  }
}

TEST(SyntaxTest, ValuesPreserveSpecialCharacters) {
  EXPECT_EQ(ParseAndFormat(R"(a "x # y")"), "a=x # y;");
  EXPECT_EQ(ParseAndFormat("a /X#y"), "a=/X#y;");
  EXPECT_EQ(ParseAndFormat("a ::1"), "a=::1;");
  EXPECT_EQ(ParseAndFormat("a '=x'"), "a==x;");
  EXPECT_EQ(ParseAndFormat(R"(a "")"), "a=;");
  EXPECT_EQ(ParseAndFormat("a 100   mb"), "a=100 mb;");
  EXPECT_EQ(ParseAndFormat(R"(a "\"\\\x41\t\xg")"), "a=\"\\A\txg;");
  EXPECT_EQ(ParseAndFormat(R"(a 'it\'s \n')"), "a=it's \\n;");
}

TEST(SyntaxTest, ErrorsReportFileLineAndCause) {
  EXPECT_THAT(GetSyntaxError("a 1\r\n\r\nb # 2\r\n"), StartsWith("f:3: \"b\" has no value"));
  EXPECT_THAT(GetSyntaxError("\na \"1\nb 2\""), StartsWith("f:2: a quote is unterminated"));
  EXPECT_THAT(GetSyntaxError("a \"1\\"), StartsWith("f:1: a quote is unterminated"));
  EXPECT_THAT(GetSyntaxError("a \"1\"gb"), StartsWith("f:1: text follows a closing quote"));
  EXPECT_THAT(GetSyntaxError("a =x"), StartsWith("f:1: no space follows ="));
  EXPECT_THAT(GetSyntaxError("\xFF\xFEm\0 \0x\0"sv), StartsWith("f: the file is UTF-16"));
}

TEST(SyntaxTest, RewritingChangesOnlyTheLastValueOfEachName) {
  EXPECT_EQ(RewriteDirectives("\uFEFF# a 0\r\na 1\r\n\r\n  A\t'2'  # why\r\nb 3", "f",
                              {{"a", "new"}, {"c", "two words"}, {"d", ""}}),
            "\uFEFF# a 0\r\na 1\r\n\r\n  A\tnew  # why\r\nb 3\r\nc \"two words\"\r\nd \"\"\r\n");
  EXPECT_EQ(RewriteDirectives("a '1'# why\n", "f", {{"a", "2"}}), "a 2 # why\n");
}

TEST(SyntaxTest, RewrittenValueFollowsEveryInclude) {
  EXPECT_EQ(RewriteDirectives("a 1\ninclude g\nb 1\n", "f", {{"a", "2"}, {"b", "2"}, {"a", "3"}}),
            "a 1\ninclude g\nb 2\na 3\n");
}

TEST(SyntaxTest, RewrittenValueCannotAddALine) {
  EXPECT_EQ(ParseAndFormat(RewriteDirectives("", "f", {{"a", "1\nb 2"}})), "a=1\nb 2;");
}

}  // namespace
}  // namespace larder::test
