#include "client/cli/text.h"

#include <gtest/gtest.h>

#include <stdexcept>

#include "proto/text/display.h"

namespace larder::cli {
namespace {

using namespace std::chrono_literals;

TEST(TextTest, PlainTextIsNotEscaped) {
  for (const char* text : {"user:7", "two words", R"({"path": "c:\\x"})", "café 日本語"}) {
    EXPECT_EQ(Escape(text), text);
  }
}

TEST(TextTest, AmbiguousTextIsQuoted) {
  EXPECT_EQ(Escape(""), R"("")");
  EXPECT_EQ(Escape("a "), R"("a ")");
  EXPECT_EQ(Escape(R"("a\n")"), R"("\"a\\n\"")");
  EXPECT_EQ(Escape("a\n"), R"("a\n")");
  EXPECT_EQ(Escape("\x1b[2J"), R"("\x1b[2J")");
  EXPECT_EQ(Escape("\xe2\x80\x8b"), R"("\u200b")");
  EXPECT_EQ(Escape("\xff"
                   "abcd"),
            R"("\xffabcd")");
}

TEST(TextTest, ControlBytesAreEscapedAfterAnyByte) {
  for (int first = 0; first < 256; ++first) {
    for (const char control : {'\0', '\a', '\r', '\x1b', '\x7f'}) {
      for (const char* tail : {"", "tail"}) {
        const std::string bytes = std::string{static_cast<char>(first), control} + tail;
        EXPECT_EQ(Escape(bytes).find(control), std::string::npos) << first;
        EXPECT_TRUE(IsPrintable(Escape(bytes))) << first;
      }
    }
  }
}

TEST(TextTest, ParsesDurationsWithAndWithoutUnits) {
  EXPECT_EQ(ParseDuration("60"), 1min);
  EXPECT_EQ(ParseDuration("250ms"), 250ms);
  EXPECT_EQ(ParseDuration("1.1S"), 1100ms);
  EXPECT_EQ(ParseDuration("1h30m"), 90min);
  EXPECT_EQ(ParseDuration("7d"), 168h);
}

TEST(TextTest, InvalidDurationsAreRejected) {
  for (const char* text : {"", "s", "0", "-5", "-5s", "0.1ms", "1h30", "1h-5m", "10x", "1e3", "nan",
                           "infs", "1..5s", "99999999999999999999d"}) {
    EXPECT_THROW(ParseDuration(text), std::invalid_argument) << text;
  }
}

TEST(TextTest, FormattedDurationsRoundTrip) {
  EXPECT_EQ(FormatDuration(90min), "1h30m");
  EXPECT_EQ(FormatDuration(9500ms), "9.5s");
  for (auto duration = 1ms; duration < 24h * 36'500; duration += duration / 7 + 1ms) {
    EXPECT_EQ(ParseDuration(FormatDuration(duration)), duration) << FormatDuration(duration);
  }
}

TEST(TextTest, IntegersAreDecimalAndFit64Bits) {
  EXPECT_EQ(ParseInteger("-9223372036854775808"), INT64_MIN);
  EXPECT_EQ(ParseInteger("+010"), 10);
  for (const char* text : {"", "1.5", "0x10", "9223372036854775808"}) {
    EXPECT_THROW(ParseInteger(text), std::invalid_argument) << text;
  }
}

}  // namespace
}  // namespace larder::cli
