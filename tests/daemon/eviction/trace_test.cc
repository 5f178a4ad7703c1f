#include "daemon/replay/trace.h"

#include <gmock/gmock.h>

#include <memory>
#include <random>

#include "tests/support/seed.h"

namespace larder::replay {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Returns the requests as "key=size key=size ", or the error message.
std::string ParseTrace(std::string text, const TraceFormat& format = {},
                       std::vector<std::string>* warnings = nullptr) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      ::fmemopen(text.data(), text.size(), "r"), std::fclose);
  LineReader lines(file.get(), "t");
  try {
    const Trace trace = ReadTrace(lines, format);
    std::string requests;
    for (const Request request : trace.requests) {
      requests += trace.keys[request.key_index] + "=" + std::to_string(request.value_size) + " ";
    }
    if (warnings != nullptr) *warnings = trace.warnings;
    return requests;
  } catch (const std::runtime_error& error) {
    return "error: "s + error.what();
  }
}

std::vector<std::string> GetWarnings(const std::string& text, const TraceFormat& format = {}) {
  std::vector<std::string> warnings;
  EXPECT_THAT(ParseTrace(text, format, &warnings), testing::Not(testing::StartsWith("error: ")));
  return warnings;
}

std::string FormatMonitorLine(const std::string& command,
                              const std::string& client = "0 127.0.0.1:50000") {
  return "1700000000.000001 [" + client + "] " + command + "\n";
}

TEST(Trace, FormatAndLineEndingVariantsParseIdentically) {
  for (const char* text : {
           "a 7\nb 1024\na 7\n",
           "a\t7\r\nb\t1kb\r\na",
           "\xEF\xBB\xBF# comment\r\r  a   7  \r\rb 1024\ra 7\r",
           "key size\na 7\nb 1024\na 7\n",
           "key,size\na,7\nb,1024\na,7\n",
           "Time;Value Size;KEY\r\n1,5;7;a\r\n;;\r\n2,5;1024,0;b\r\n3,5;;a\r\n",
           "Requests, June\n\n\"obj_id\"\t\"obj_size\"\n\"a\"\t\"7\"\nb\t1024.0\na\t7\n",
           "id, key, size,\n1, a, 7,\n2, b, 1024,\nid, key, size,\n3, \"a\", 7,,\n",
       }) {
    EXPECT_EQ(ParseTrace(text), "a=7 b=1024 a=7 ") << text;
  }
}

TEST(Trace, KeysAreNotNormalized) {
  EXPECT_EQ(ParseTrace("A\na\n#a\n007\nkey\n"), "A=100 a=100 #a=100 007=100 key=100 ");
  EXPECT_EQ(ParseTrace("key\n\"a, \"\"b\"\"\"\n\"two\nlines\"\nx y\n"),
            "a, \"b\"=100 two\nlines=100 x y=100 ");
  EXPECT_EQ(ParseTrace("key\na,b\n", {.kind = TraceFormat::Kind::kLines, .value_size = 5}),
            "key=5 a,b=5 ");
  EXPECT_EQ(ParseTrace("url,length,size\n/a,3,9\n", {.key_column = "URL", .size_column = "length"}),
            "/a=3 ");
}

TEST(Trace, ErrorReportsLineAndRemedy) {
  const auto has_error = [](const char* line, const char* text) {
    return AllOf(HasSubstr("error: t, line "s + line + ": "), HasSubstr(text));
  };
  EXPECT_THAT(ParseTrace("a 1\n\nb 1 2\n"), has_error("3", "KEY SIZE"));
  EXPECT_THAT(ParseTrace("a 1\r\nb -1\r\n"), has_error("2", "\"-1\" is not a size"));
  EXPECT_THAT(ParseTrace("a 1gb\n"), has_error("1", "512 MiB"));
  EXPECT_THAT(ParseTrace("a \x1b[2J\n"), has_error("1", "\\x1b"));
  EXPECT_THAT(ParseTrace("key;size\na;1.000\n"), has_error("2", "plain digits"));
  EXPECT_THAT(ParseTrace("key,size\na,1,024\n"), has_error("2", "3 cells"));
  EXPECT_THAT(ParseTrace("key,size\n,5\n"), has_error("2", "empty"));
  EXPECT_THAT(ParseTrace("key\na\n\"b\nc\n"), has_error("3", "quote"));
  EXPECT_THAT(ParseTrace("key,size\na,1\nTotal,1\n"), has_error("3", "a sum"));
  EXPECT_THAT(ParseTrace("size\n1\n"), has_error("1", "--key-column"));
  EXPECT_THAT(ParseTrace("url,length\n/a,3\n"), has_error("1", "--key-column"));
  EXPECT_THAT(ParseTrace("key,size\na,3\n", {.size_column = "n"}), has_error("1", "--size-column"));
  EXPECT_THAT(ParseTrace("a\n" + std::string(70'000, 'k')), has_error("2", "65,535"));
  EXPECT_THAT(ParseTrace(std::string(2'000'000, 'k')), has_error("1", "1 MiB"));
  EXPECT_THAT(ParseTrace("\xFF\xFEk\0"s), has_error("1", "UTF-8"));
  EXPECT_THAT(ParseTrace("\x1F\x8B\x08\0"s), has_error("1", "zcat"));
  EXPECT_THAT(ParseTrace("key,size\n"), HasSubstr("without a request"));
}

TEST(Trace, UniqueIdColumnBesideAnotherCandidateRequiresKeyColumn) {
  const std::string text = "ID,item_key,size\n1,a,7\n2,a,7\n";
  EXPECT_THAT(ParseTrace(text),
              AllOf(HasSubstr("line 1: "), HasSubstr("--key-column"), HasSubstr("\"item_key\"")));
  EXPECT_EQ(ParseTrace(text, {.key_column = "item_key"}), "a=7 a=7 ");
  EXPECT_EQ(ParseTrace(text, {.key_column = "id"}), "1=7 2=7 ");
}

TEST(Trace, RepeatingIdColumnIsTheKeyWithAWarningIfAmbiguous) {
  EXPECT_EQ(ParseTrace("id,url\n1,a\n1,b\n"), "1=100 1=100 ");
  EXPECT_THAT(GetWarnings("id,url\n1,a\n1,b\n"), ElementsAre(HasSubstr("--key-column")));
  EXPECT_THAT(GetWarnings("id,size\n1,7\n1,7\n"), IsEmpty());
}

TEST(Trace, TraceWithoutARepeatedKeyProducesAWarning) {
  for (const char* text : {"1700000001 42\n1700000002 42\n", "1|a\n2|a\n", "key,url\n1,a\n2,a\n"}) {
    EXPECT_THAT(GetWarnings(text), ElementsAre(HasSubstr("no key occurs twice"))) << text;
  }
}

TEST(Trace, DuplicateKeyColumnIsRejected) {
  EXPECT_THAT(ParseTrace("key,Key\na,b\n"), HasSubstr("line 1: several columns"));
}

TEST(Trace, MonitorReadsAreRequestsAndWritesGiveSizes) {
  const std::string text = "OK\n" + FormatMonitorLine(R"("GET" "a")") +
                           FormatMonitorLine(R"("set" "a" "\x00\xffa\"\n" "EX" "60")") +
                           FormatMonitorLine(R"("MGET" "a" "b" "c")", "0 [::1]:50000") +
                           FormatMonitorLine(R"("SETEX" "b" "60" "xy")", "0 unix:/run/redis.sock") +
                           FormatMonitorLine(R"("MSET" "unread" "x" "c" "xyz")") +
                           FormatMonitorLine(R"("PING")") + FormatMonitorLine(R"("EXISTS" "a")") +
                           "OK\n+" + FormatMonitorLine(R"("HGET" "# d,\"e\"" "field")", "0 lua");
  EXPECT_EQ(ParseTrace(text), "a=5 a=5 b=2 c=3 # d,\"e\"=100 ");
  EXPECT_THAT(GetWarnings(text),
              ElementsAre(HasSubstr("1 of 4 keys are never written"),
                          HasSubstr("1 exists, 1 mset, 1 ping, 1 set, 1 setex")));
}

TEST(Trace, MonitorKeysOfDifferentDatabasesAreDistinct) {
  EXPECT_EQ(
      ParseTrace(FormatMonitorLine(R"("GET" "a")") + FormatMonitorLine(R"("GET" "a")", "12 lua")),
      "a=100 a\0"s + "12=100 ");
}

TEST(Trace, MonitorLineMayExceedTheLineLimitOfOtherFormats) {
  const std::string write = FormatMonitorLine(R"("SET" "a" ")" + std::string(2'000'000, 'v') + '"');
  const std::string read = FormatMonitorLine(R"("GET" "a")");
  EXPECT_EQ(ParseTrace(read + write), "a=2000000 ");
  EXPECT_EQ(ParseTrace(write + read, {.kind = TraceFormat::Kind::kMonitor}), "a=2000000 ");
}

TEST(Trace, MalformedMonitorOutputIsRejectedWithItsLineNumber) {
  const std::string read = FormatMonitorLine(R"("GET" "a")");
  EXPECT_THAT(ParseTrace(read + FormatMonitorLine(R"("GET" "tru)")),
              HasSubstr("line 2: its quotes"));
  EXPECT_THAT(ParseTrace(read + "b 7\n"), HasSubstr("line 2: \"b 7\" is not a line of MONITOR"));
  EXPECT_THAT(ParseTrace(FormatMonitorLine(R"("GET")")), HasSubstr("has no read"));
}

TEST(Trace, AnyTextYieldsRequestsOrAnErrorWithALineNumber) {
  constexpr std::array kTokens = {"key", "size", ",", ";", "\"", "\n", "\r", " ", "1", "a", "\t"};
  std::mt19937 random(test::GetTestSeed());
  for (int i = 0; i < 5000; ++i) {
    std::string text;
    for (auto remaining_count = random() % 20 + 1; remaining_count > 0; --remaining_count)
      text += kTokens[random() % kTokens.size()];
    const std::string result = ParseTrace(text);
    ASSERT_TRUE(result.starts_with("error: t, line ") || result.ends_with(' ')) << text;
  }
}

}  // namespace
}  // namespace larder::replay
