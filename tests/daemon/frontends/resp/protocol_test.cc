// The parsers, the writer, URLs and patterns, without a server.
#include <fnmatch.h>

#include <random>

#include "daemon/frontends/resp/glob.h"
#include "proto/resp/request_parser.h"
#include "proto/resp/url.h"
#include "proto/resp/writer.h"
#include "tests/daemon/frontends/resp/fixture.h"
#include "tests/support/seed.h"

namespace larder::test {
namespace {

using resp::Type;
using resp::Value;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using namespace std::string_literals;

template <typename Item>
struct ParseResult {
  std::vector<Item> items;
  std::string error;

  bool operator==(const ParseResult&) const = default;
};

// Copies the input of each Parse call to an exactly sized buffer, so that a sanitizer detects a
// dangling view or an out-of-bounds read.
ParseResult<Arguments> ParseRequests(std::string_view stream,
                                     std::size_t chunk_size = SIZE_MAX / 2) {
  ParseResult<Arguments> parsed;
  resp::RequestParser parser;
  try {
    for (std::size_t start = 0, end = 0; end < stream.size();) {
      end = std::min(end + chunk_size, stream.size());
      for (std::size_t size = 1; size != 0; start += size) {
        const std::vector<char> input(stream.begin() + start, stream.begin() + end);
        resp::ArgumentList arguments;
        size = parser.Parse({input.data(), input.size()}, {}, arguments);
        if (size != 0) parsed.items.emplace_back(arguments.views.begin(), arguments.views.end());
      }
    }
  } catch (const resp::ProtocolError& error) {
    parsed.error = error.what();
  }
  return parsed;
}

ParseResult<Value> ParseReplies(std::string_view stream, std::size_t chunk_size = SIZE_MAX / 2) {
  ParseResult<Value> parsed;
  resp::ReplyParser parser;
  try {
    for (std::size_t offset = 0; offset < stream.size(); offset += chunk_size) {
      parser.Feed(stream.substr(offset, chunk_size));
      while (std::optional<Value> value = parser.ParseNext()) parsed.items.push_back(*value);
    }
  } catch (const resp::ProtocolError& error) {
    parsed.error = error.what();
  }
  return parsed;
}

TEST(ProtocolTest, ParsesArraysAndInlineCommands) {
  EXPECT_THAT(ParseRequests("*2\r\n$3\r\nGET\r\n$3\r\n\0\r\n\r\n*0\r\n*-1\r\n\r\nPING\n"s).items,
              ElementsAre(Arguments{"GET", "\0\r\n"s}, Arguments{}, Arguments{}, Arguments{},
                          Arguments{"PING"}));
  EXPECT_THAT(ParseRequests("  set \"a \\x41\\n\\\"\"\t'it\\'s \\n' x\"y\" \"\"\r\n").items,
              ElementsAre(Arguments{"set", "a A\n\"", "it's \\n", "xy", ""}));
}

TEST(ProtocolTest, RejectsMalformedRequestsBeforeTheirPayloadArrives) {
  for (const auto& [stream, error] : std::vector<std::pair<std::string, std::string>>{
           {"*x\r\n", "invalid multibulk length"},
           {"*1048577\r\n", "invalid multibulk length"},
           {"*" + std::string(30, '9'), "invalid multibulk length"},
           {"*1\r\n:1\r\n", "expected '$', got ':'"},
           {"*1\r\n$-1\r\n", "invalid bulk length"},
           {"*1\r\n$-2\r\n", "invalid bulk length"},
           {"*1\r\n$536870913\r\n", "invalid bulk length"},
           {"*1\r\n$1\r\nabc", "invalid bulk length"},
           {"get \"a\n", "unbalanced quotes in request"},
           {"get 'a'b\n", "unbalanced quotes in request"},
           {std::string(70'000, 'a'), "too big inline request"}}) {
    EXPECT_EQ(ParseRequests(stream).error, error) << stream.substr(0, 40);
  }
  EXPECT_THAT(ParseRequests("*1048576\r\n$536870912\r\n").error, IsEmpty());
}

TEST(ProtocolTest, ParsesEveryReplyType) {
  const Value null;
  const Value key{Type::kString, "k"};
  EXPECT_THAT(
      ParseReplies("$-1\r\n*-1\r\n_\r\n#t\r\n,1.5\r\n(12\r\n!3\r\nERR\r\n=5\r\ntxt:k\r\n:-7\r\n")
          .items,
      ElementsAre(null, null, null, Value{Type::kBoolean, "", 1}, Value{Type::kDouble, "1.5"},
                  Value{Type::kBigNumber, "12"}, Value{Type::kError, "ERR"}, key,
                  Value{Type::kInteger, "", -7}));
  EXPECT_THAT(
      ParseReplies(">2\r\n$1\r\nk\r\n~1\r\n|1\r\n+ttl\r\n:1\r\n$1\r\nk\r\n%1\r\n$1\r\nk\r\n_\r\n")
          .items,
      ElementsAre(Value{Type::kPush, "", 0, {key, {Type::kSet, "", 0, {key}}}},
                  Value{Type::kMap, "", 0, {key, null}}));
}

TEST(ProtocolTest, RejectsMalformedReplies) {
  std::string deeply_nested;
  for (int i = 0; i < 100; ++i) deeply_nested += "*1\r\n";
  for (const std::string& stream : Arguments{"HTTP/1.1 400", "#x\r\n", "_x\r\n", "*-2\r\n",
                                             "=1\r\na\r\n", "$536870913\r\n", deeply_nested}) {
    EXPECT_THAT(ParseReplies(stream).error, Not(IsEmpty())) << stream;
  }
}

TEST(ProtocolTest, NewlinesInAnErrorAreReplaced) {
  std::string bytes;
  resp::Writer(bytes).WriteError("ERR a\r\n+OK");
  EXPECT_EQ(bytes, "-ERR a  +OK\r\n");
}

class Fuzzer {
 public:
  std::size_t GetRandomBelow(std::size_t bound) { return random_() % bound; }

  std::string GenerateBytes() {
    constexpr std::string_view kSyntaxBytes = "*$:+-_#,(!=%~|>\r\n\r\n\"'\\x 0123456789";
    std::string bytes(GetRandomBelow(12), '\0');
    for (char& byte : bytes)
      byte = GetRandomBelow(8) == 0 ? GetRandomBelow(256)
                                    : kSyntaxBytes[GetRandomBelow(kSyntaxBytes.size())];
    return bytes;
  }

  Value WriteReply(resp::Writer& writer, int depth = 0) {
    Value value{std::array{Type::kString, Type::kInteger, Type::kNull, Type::kArray, Type::kSet,
                           Type::kMap}[GetRandomBelow(depth < 3 ? 6 : 3)]};
    std::size_t element_count = 0;
    if (value.type == Type::kString) writer.WriteString(value.text = GenerateBytes());
    if (value.type == Type::kInteger) writer.WriteInteger(value.number = random_());
    if (value.type == Type::kNull) writer.WriteNull();
    if (value.type == Type::kArray) writer.BeginArray(element_count = GetRandomBelow(4));
    if (value.type == Type::kSet) writer.BeginSet(element_count = GetRandomBelow(4));
    if (value.type == Type::kMap) writer.BeginMap((element_count = 2 * GetRandomBelow(3)) / 2);
    while (element_count-- > 0) value.elements.push_back(WriteReply(writer, depth + 1));
    return value;
  }

  std::string MutateStream(std::string stream) {
    for (std::size_t edit_count = 1 + GetRandomBelow(3); edit_count > 0; --edit_count) {
      stream.replace(GetRandomBelow(stream.size() + 1), GetRandomBelow(3),
                     GenerateBytes().substr(0, GetRandomBelow(5)));
    }
    return stream;
  }

 private:
  std::mt19937_64 random_{GetTestSeed()};
};

constexpr int kFuzzRounds = 10'000;

TEST(FuzzTest, ValidAndMutatedRequestsParseIdenticallyAtAnyChunkSize) {
  Fuzzer fuzzer;
  int rejected_count = 0;
  for (int round = 0; round < kFuzzRounds; ++round) {
    std::vector<Arguments> requests(1 + fuzzer.GetRandomBelow(3));
    std::string stream;
    for (Arguments& arguments : requests) {
      arguments.resize(fuzzer.GetRandomBelow(4));
      for (std::string& argument : arguments) argument = fuzzer.GenerateBytes();
      stream += EncodeCommand(arguments);
    }
    const std::size_t chunk_size = 1 + fuzzer.GetRandomBelow(9);
    ASSERT_TRUE((ParseRequests(stream, chunk_size) == ParseResult<Arguments>{requests})) << stream;
    stream = fuzzer.MutateStream(stream);
    const ParseResult<Arguments> unsplit = ParseRequests(stream);
    ASSERT_TRUE(ParseRequests(stream, chunk_size) == unsplit) << stream;
    rejected_count += unsplit.error.empty() ? 0 : 1;
  }
  EXPECT_GT(rejected_count, kFuzzRounds / 4);
}

TEST(FuzzTest, ValidAndMutatedRepliesParseIdenticallyAtAnyChunkSize) {
  Fuzzer fuzzer;
  int rejected_count = 0;
  for (int round = 0; round < kFuzzRounds; ++round) {
    std::string stream;
    resp::Writer writer(stream, resp::Version::kResp3);
    const std::vector<Value> replies = {fuzzer.WriteReply(writer), fuzzer.WriteReply(writer)};
    const std::size_t chunk_size = 1 + fuzzer.GetRandomBelow(9);
    ASSERT_EQ(ParseReplies(stream, chunk_size).items, replies);
    stream = fuzzer.MutateStream(stream);
    const ParseResult<Value> unsplit = ParseReplies(stream);
    ASSERT_TRUE(ParseReplies(stream, chunk_size) == unsplit) << stream;
    rejected_count += unsplit.error.empty() ? 0 : 1;
  }
  EXPECT_GT(rejected_count, kFuzzRounds / 4);
}

TEST(UrlTest, ParsesCommonForms) {
  const auto parse_url = [](std::string_view text) {
    const resp::Url url = resp::ParseUrl(text);
    return url.user + "|" + url.password + "|" + url.FormatAddress() + "|" +
           std::to_string(url.database) + (url.tls ? "|tls" : "");
  };
  EXPECT_EQ(parse_url("redis://"), "||localhost:6379|0");
  EXPECT_EQ(parse_url("cache.example:7000"), "||cache.example:7000|0");
  EXPECT_EQ(parse_url("REDISS://ann:p%40ss@[::1]:7000/3"), "ann|p@ss|[::1]:7000|3|tls");
  EXPECT_EQ(parse_url("valkey://:a@b/c?d@host/"), "|a@b/c?d|host:6379|0");
  EXPECT_EQ(parse_url("redis://secret@host?db=2"), "|secret|host:6379|2");
  EXPECT_EQ(parse_url("unix://:secret@/run/a@b.sock?db=1"), "|secret|/run/a@b.sock|1");
  EXPECT_EQ(parse_url("/run/redis.sock"), "||/run/redis.sock|0");
}

TEST(UrlTest, ErrorsOmitThePassword) {
  for (const char* text : {"http://:secret@h", "redis://:secret@h:99999", "redis://:secret@h/x",
                           "redis://:secret%@h", "redis://:secret@[::1", "redis://h:secret",
                           "redis://h?password=secret", "unix://:secret@", ""}) {
    EXPECT_THAT([&] { resp::ParseUrl(text); },
                testing::ThrowsMessage<std::invalid_argument>(
                    AllOf(HasSubstr("write redis://"), Not(HasSubstr("secret")))))
        << text;
  }
}

TEST(GlobTest, ManyStarsDoNotTakeExponentialTime) {
  std::string pattern;
  for (int i = 0; i < 100; ++i) pattern += "a*";
  resp::GlobPattern compiled(pattern + "b");
  EXPECT_FALSE(compiled.Matches(std::string(1000, 'a')));
  EXPECT_TRUE(compiled.Matches(std::string(1000, 'a') + "b"));
}

TEST(GlobTest, ConsecutiveStarsTakeOneStepPerByte) {
  resp::GlobPattern pattern(std::string(100'000, '*') + "b");
  EXPECT_FALSE(pattern.Matches("key:1"));
  EXPECT_EQ(pattern.step_count(), 5);
}

TEST(GlobTest, RandomPatternsAgreeWithFnmatch) {
  Fuzzer fuzzer;
  int match_count = 0;
  for (int round = 0; round < kFuzzRounds; ++round) {
    // Up to 200 elements, so that states cross word boundaries.
    std::string text(fuzzer.GetRandomBelow(round % 2 == 0 ? 6 : 200), '\0');
    std::string pattern;
    for (char& byte : text) {
      byte = "ab*"[fuzzer.GetRandomBelow(3)];
      const Arguments elements = {"?", "*", "*?", "[*-b]", "[^c]", std::string{'[', byte, ']'}};
      pattern += fuzzer.GetRandomBelow(8) == 0 ? elements[fuzzer.GetRandomBelow(elements.size())]
                                               : std::string{'\\', byte};
    }
    resp::GlobPattern compiled(pattern);
    for (int edit = 0; edit < 3; ++edit) {
      const bool expected = ::fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
      ASSERT_EQ(compiled.Matches(text), expected) << pattern << " " << text;
      match_count += expected ? 1 : 0;
      text.replace(fuzzer.GetRandomBelow(text.size() + 1), fuzzer.GetRandomBelow(2),
                   fuzzer.GetRandomBelow(2), "abc"[fuzzer.GetRandomBelow(3)]);
    }
  }
  EXPECT_THAT(match_count, AllOf(testing::Gt(kFuzzRounds), testing::Lt(5 * kFuzzRounds / 2)));
}

}  // namespace
}  // namespace larder::test
