// Sends the same random commands to the redis-server on $PATH and to Larder.
#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <random>
#include <sstream>

#include "tests/daemon/frontends/resp/fixture.h"
#include "tests/support/seed.h"

namespace larder::test {
namespace {

using resp::Type;
using resp::Value;
using namespace std::string_literals;

constexpr int kCommandCount = 20'000;

// A token that is a key of kChoices expands to one of its values: zero or more tokens.
const Arguments kTemplates = {"GET key",
                              "GET key",
                              "set key value",
                              "SET key value",
                              "SET key number",
                              "SET key float",
                              "SET key value setopt setopt",
                              "SET key value setopt setopt setopt",
                              "SETNX key value",
                              "SETEX key secs value",
                              "PSETEX key millis value",
                              "GETEX key getopt",
                              "GETEX key getopt getopt",
                              "GETDEL key",
                              "GETSET key value",
                              "MGET key key key",
                              "MSET key value key number",
                              "MSETNX key value key value",
                              "APPEND key value",
                              "STRLEN key",
                              "GETRANGE key index index",
                              "SUBSTR key index index",
                              "SETRANGE key offset value",
                              "SETBIT key offset bit",
                              "GETBIT key offset",
                              "INCR key",
                              "DECR key",
                              "INCRBY key number",
                              "DECRBY key number",
                              "INCRBYFLOAT key float",
                              "DEL key key",
                              "UNLINK key",
                              "EXISTS key key key",
                              "TOUCH key key",
                              "TYPE key",
                              "KEYS pattern",
                              "SCAN 0 COUNT 1000 scanopt",
                              "RENAME key key",
                              "RENAMENX key key",
                              "COPY key key copyopt",
                              "EXPIRE key secs when when",
                              "PEXPIRE key millis when",
                              "EXPIREAT key unixsecs when",
                              "PEXPIREAT key unixmillis when when",
                              "PERSIST key",
                              "TTL key",
                              "PTTL key",
                              "EXPIRETIME key",
                              "PEXPIRETIME key",
                              "MULTI",
                              "EXEC",
                              "EXEC",
                              "EXEC",
                              "DISCARD",
                              "WATCH key key",
                              "UNWATCH",
                              "PING",
                              "ECHO value",
                              "rare"};
// Commands that Redis 8.8 adds.
const Arguments kNewerTemplates = {"SET key value compare newsetopt",
                                   "DELEX key",
                                   "DELEX key compare",
                                   "DELEX key IFDEQ 1",
                                   "DIGEST key",
                                   "MSETEX 2 key value key value msetopt msetopt",
                                   "INCREX key intopt intopt increxopt",
                                   "INCREX key BYFLOAT float floatopt increxopt"};

const std::map<std::string, Arguments> kChoices = {
    {"key", {"a", "b", "c", "ab", "k[1]", "k*", "\0\xff"s}},
    {"value", {"empty", "x", "hello", "line\r\nbreak", "\0\x80"s, "12", "long", "number"}},
    {"number",
     {"0", "1", "-1", "17", "9223372036854775807", "-9223372036854775808", "9223372036854775808",
      "01", "+1", "-0", "1.0", "empty"}},
    {"float", {"0.1", "-2.5", "1e3", "5.0e-3", "0x10", "inf", "nan", "1e5000", ".5", "1e", "3"}},
    {"index", {"0", "1", "3", "-1", "-2", "-100", "100", "4000", "x"}},
    {"offset", {"0", "1", "7", "30", "3000", "-1", "4294967296"}},
    {"bit", {"0", "1", "1", "2"}},
    {"secs", {"farsecs", "farsecs", "farsecs", "badtime", "9223372036854776"}},
    {"millis", {"farmillis", "farmillis", "farmillis", "badtime"}},
    {"unixsecs", {"4000000000", "4000001000", "5000000000", "badtime"}},
    {"unixmillis", {"4000000000000", "4000000500499", "5000000000500", "-5", "0", "x"}},
    {"badtime", {"0", "-1", "x", "9223372036854775807"}},
    {"expiry", {"EX secs", "px millis", "EXAT unixsecs", "PXAT unixmillis"}},
    {"setopt", {"NX", "xx", "GET", "KEEPTTL", "expiry", "expiry", ""}},
    {"getopt", {"PERSIST", "expiry", "expiry", "EXAT 1", ""}},
    {"when", {"NX", "XX", "GT", "lt", "", ""}},
    {"copyopt", {"REPLACE", "DB 0", "DB 0 REPLACE", "DB 99", ""}},
    {"pattern",
     {"*", "a*", "?", "??*", "[a-b]", "[^a]*", "k\\[*", "k[[]1]", "k\\*", "*b", "[c-a", "[]",
      "[\\a]", "*\\"}},
    {"scanopt", {"MATCH pattern", "TYPE string", "COUNT 0", ""}},
    {"rare",
     {"FLUSHALL",
      "FLUSHDB ASYNC",
      "SELECT 0",
      "SELECT 99",
      "NOSUCH key value",
      "OBJECT NOSUCH key",
      "OBJECT FREQ key",
      "CONFIG GET maxmemory-s*",
      "CONFIG SET maxmemory-samples samples",
      "CONFIG SET nosuch 1",
      "CONFIG SET maxmemory x",
      "CLIENT SETNAME name",
      "CLIENT GETNAME",
      "AUTH x",
      "AUTH nobody x",
      "HELLO 4",
      "DBSIZE",
      "LCS key key lcsopt lcsopt",
      "LCS key key lcsopt",
      "BITCOUNT key bits",
      "BITCOUNT key bits"}},
    {"name", {"app", "k[1]", "empty", "line\nbreak"}},
    {"samples", {"1", "64", "x"}},
    {"lcsopt", {"LEN", "IDX", "IDX WITHMATCHLEN", "MINMATCHLEN 2", ""}},
    {"bits", {"", "0 -1", "1 3 BYTE", "3 17 BIT", "-9 -2 BIT", "5 2"}},
    {"compare", {"IFEQ value", "IFNE value", "IFDEQ 9555E8555C62DCFD", "IFDNE 9555e8555c62dcfd"}},
    {"newsetopt", {"GET", "expiry", "KEEPTTL", ""}},
    {"msetopt", {"NX", "XX", "expiry", "KEEPTTL", ""}},
    {"intopt", {"BYINT number", "LBOUND number", "UBOUND number", "SATURATE", ""}},
    {"floatopt", {"LBOUND 2.5", "UBOUND 10", "UBOUND 10 SATURATE", ""}},
    {"increxopt", {"expiry", "expiry ENX", "PERSIST", "ENX", "", ""}},
};

class CommandGenerator {
 public:
  explicit CommandGenerator(Arguments templates) : templates_(std::move(templates)) {}

  bool IsOneIn(std::size_t denominator) { return random_() % denominator == 0; }

  Arguments GenerateCommand() {
    Arguments arguments;
    ExpandTemplate(PickRandom(templates_), arguments);
    // The replies to a malformed BITCOUNT and to a bare HELLO depend on the Redis version.
    if (arguments[0] == "BITCOUNT" || arguments[0] == "HELLO") return arguments;
    if (IsOneIn(30)) arguments.emplace_back("junk");
    if (IsOneIn(30) && arguments.size() > 1) arguments.pop_back();
    return arguments;
  }

 private:
  const std::string& PickRandom(const Arguments& choices) {
    return choices[random_() % choices.size()];
  }

  void ExpandTemplate(const std::string& text, Arguments& arguments) {
    std::istringstream stream(text);
    for (std::string token; std::getline(stream, token, ' ');) {
      // Relative times are large and widely spaced, so that no reply depends on timing.
      const std::uint64_t seconds = 100'000 + random_() % 100'000'000'000;
      if (const auto choices = kChoices.find(token); choices != kChoices.end()) {
        ExpandTemplate(PickRandom(choices->second), arguments);
      } else if (token == "farsecs" || token == "farmillis") {
        arguments.push_back(std::to_string(seconds / 10) + (token == "farsecs" ? "" : "123"));
      } else if (token == "long") {
        arguments.emplace_back(200 + random_() % 1200, static_cast<char>('a' + random_() % 3));
      } else {
        arguments.push_back(token == "empty" ? "" : token);
      }
    }
  }

  const Arguments templates_;
  std::mt19937_64 random_{GetTestSeed()};
};

// Ignores key order and the time that elapses between the two servers' replies.
bool AreEquivalent(const std::string& command, Value actual, Value expected) {
  if (command.ends_with("TTL") || command.ends_with("EXPIRETIME")) {
    const std::int64_t tolerance = kTestTimeout.count() / (command[0] == 'P' ? 1 : 1000);
    if (expected.number > 0 && actual.number > 0 &&
        std::abs(actual.number - expected.number) <= tolerance) {
      actual.number = expected.number;
    }
  }
  for (Value* value : {&actual, &expected}) {
    if (command == "SCAN" && value->elements.size() == 2) value = &value->elements[1];
    if (command == "SCAN" || command == "KEYS")
      std::ranges::sort(value->elements, {}, &Value::text);
  }
  return actual == expected;
}

// One client of each server.
class ClientPair {
 public:
  ClientPair(const std::filesystem::path& larder_socket, const std::filesystem::path& redis_socket,
             const char* version)
      : larder_client_(larder_socket), redis_client_(redis_socket) {
    EXPECT_EQ(larder_client_.SendRequest({"HELLO", version}).type,
              redis_client_.SendRequest({"HELLO", version}).type);
  }

  testing::AssertionResult CompareReplies(const Arguments& arguments) {
    // Redis 8.8 omits the wrong-password error from EXEC's reply, which truncates the array.
    if (arguments[0] == "AUTH" && in_transaction_) return testing::AssertionSuccess();
    const std::string actual_bytes = larder_client_(arguments);
    const std::string expected_bytes = redis_client_(arguments);
    const Arguments queued = queued_commands_;
    if (expected_bytes == "+QUEUED\r\n") queued_commands_.push_back(arguments[0]);
    if (arguments[0] == "MULTI" && expected_bytes == kOk) {
      queued_commands_.clear();
      in_transaction_ = true;
    }
    if (arguments[0] == "EXEC" || (arguments[0] == "DISCARD" && expected_bytes == kOk))
      in_transaction_ = false;
    if (actual_bytes == expected_bytes) return testing::AssertionSuccess();

    const Value actual = ParseReply(actual_bytes);
    const Value expected = ParseReply(expected_bytes);
    bool is_equivalent = actual != expected && AreEquivalent(arguments[0], actual, expected);
    if (arguments[0] == "EXEC" && !queued.empty() && actual.elements.size() == queued.size() &&
        expected.elements.size() == queued.size()) {
      is_equivalent = actual != expected;
      for (std::size_t i = 0; i < queued.size(); ++i) {
        is_equivalent &= AreEquivalent(queued[i], actual.elements[i], expected.elements[i]);
      }
    }
    return testing::AssertionResult(is_equivalent)
           << "\nLarder: " << testing::PrintToString(actual_bytes)
           << "\nRedis:  " << testing::PrintToString(expected_bytes);
  }

 private:
  static Value ParseReply(const std::string& bytes) {
    resp::ReplyParser parser;
    parser.Feed(bytes);
    return parser.ParseNext().value();
  }

  RespClient larder_client_;
  RespClient redis_client_;
  Arguments queued_commands_;  // Names only.
  bool in_transaction_ = false;
};

class DifferentialTest : public RespTest {};

TEST_F(DifferentialTest, RepliesMatchRedis) {
  const RedisProcess peer({"--databases", "1"});
  Arguments templates = kTemplates;
  if (RespClient(peer.socket()).SendRequest({"INCREX", "a", "LBOUND", "5"}).type != Type::kError) {
    templates.insert(templates.end(), kNewerTemplates.begin(), kNewerTemplates.end());
  }
  CommandGenerator generator(templates);
  // Two clients, so that each can invalidate the other's WATCH.
  std::array clients = {ClientPair(socket(), peer.socket(), "2"),
                        ClientPair(socket(), peer.socket(), "3")};
  std::deque<std::string> recent_commands;
  std::size_t client_index = 0;
  for (int i = 0; i < kCommandCount; ++i) {
    if (generator.IsOneIn(8)) client_index = 1 - client_index;
    const Arguments arguments = generator.GenerateCommand();
    recent_commands.push_back("\n" + std::to_string(client_index) +
                              testing::PrintToString(arguments).substr(0, 150));
    if (recent_commands.size() > 40) recent_commands.pop_front();
    ASSERT_TRUE(clients[client_index].CompareReplies(arguments))
        << "after" << std::accumulate(recent_commands.begin(), recent_commands.end(), ""s);
  }
}

}  // namespace
}  // namespace larder::test
