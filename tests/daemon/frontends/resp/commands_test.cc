// Behaviour outside the differential test: direct clients, time, memory and long-running commands.
#include <larder/client.h>

#include <set>
#include <thread>

#include "tests/daemon/frontends/resp/fixture.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

using resp::Type;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using namespace std::chrono_literals;

constexpr std::size_t kLargeValueBytes = 3'000'000;

class CommandsTest : public RespTest {
 protected:
  std::optional<std::string> ReadDirect(std::string_view key) {
    std::string value;
    return direct_client.Get(key, value) ? std::optional(value) : std::nullopt;
  }

  bool TryRunTransaction() {
    EXPECT_EQ(redis({"MULTI"}), kOk);
    EXPECT_EQ(redis({"PING"}), "+QUEUED\r\n");
    return redis.SendRequest({"EXEC"}).type == Type::kArray;
  }

  // Returns the number of keys that it wrote.
  int FillToMaxmemory() {
    EXPECT_EQ(redis({"CONFIG", "SET", "maxmemory", "256kb"}), kOk);
    int count = 0;
    while (redis({"SET", "fill:" + std::to_string(count), std::string(100, 'x')}) == kOk) ++count;
    return count;
  }

  Client direct_client = Client::Open(daemon.dir(), {.timeout = kTestTimeout}).value();
};

TEST_F(CommandsTest, DirectClientsAndRedisClientsShareEntries) {
  EXPECT_EQ(redis({"SET", "a", "from redis", "EX", "1000"}), kOk);
  EXPECT_EQ(ReadDirect("a"), "from redis");
  EXPECT_THAT(*direct_client.Ttl("a"), AllOf(testing::Gt(900s), testing::Le(1000s)));
  ASSERT_TRUE(direct_client.Set("n", "41"));
  EXPECT_EQ(redis({"INCR", "n"}), ":42\r\n");
  EXPECT_EQ(redis({"RENAME", "n", ""}), kOk);
  EXPECT_EQ(ReadDirect("n"), std::nullopt);
  EXPECT_EQ(ReadDirect(""), "42");
}

TEST_F(CommandsTest, AbsoluteExpiryTimeRoundTripsAcrossRestart) {
  for (int i = 0; i < 300; ++i) {
    const std::string time = std::to_string(4'000'000'000'000 + i);
    ASSERT_EQ(redis({"SET", "k", "v", "PXAT", time}), kOk);
    ASSERT_EQ(redis({"PEXPIRETIME", "k"}), ":" + time + "\r\n");
  }
  daemon.Restart();
  EXPECT_EQ(RespClient(socket())({"PEXPIRETIME", "k"}), ":4000000000299\r\n");
}

TEST_F(CommandsTest, ExpiryTimeInThePastDeletesTheKey) {
  FillKeys(2);
  EXPECT_EQ(redis({"SET", "key:0", "v", "EXAT", "1"}), kOk);
  EXPECT_EQ(redis({"PEXPIREAT", "key:1", "1"}), ":1\r\n");
  EXPECT_EQ(redis({"DBSIZE"}), ":0\r\n");
  EXPECT_EQ(redis.GetStat("expired_keys"), 1);
}

TEST_F(CommandsTest, WatchDetectsDirectWrites) {
  for (const Write& write : {Write::Set("k", "1"), Write::Set("k", "1"), Write::Increment("k", 1),
                             Write::Expire("k", 1h), Write::Persist("k"), Write::Delete("k")}) {
    redis({"WATCH", "k"});
    ASSERT_TRUE(direct_client.Apply({&write, 1})[0]);
    EXPECT_FALSE(TryRunTransaction());
  }
  redis({"WATCH", "k"});
  ASSERT_TRUE(direct_client.Set("k", "1") && direct_client.Delete("k"));
  EXPECT_FALSE(TryRunTransaction()) << "absent before and after";
  redis({"WATCH", "k"});
  ASSERT_TRUE(direct_client.Set("other", "1"));
  EXPECT_TRUE(TryRunTransaction());
}

TEST_F(CommandsTest, WatchDetectsRewriteOfTheSameDeadline) {
  redis({"SET", "k", "v", "EXAT", "4000000000"});
  for (const Arguments& arguments :
       {Arguments{"EXPIREAT", "k", "4000000000"}, Arguments{"GETEX", "k", "EXAT", "4000000000"}}) {
    redis({"WATCH", "k"});
    redis(arguments);
    EXPECT_FALSE(TryRunTransaction()) << arguments[0];
  }
}

TEST_F(CommandsTest, WatchDetectsExpiryAndEviction) {
  // One pipeline, so that WATCH runs before the key expires.
  redis.Send(EncodeCommand({"SET", "k", "v", "PX", "200"}) + EncodeCommand({"WATCH", "k"}));
  redis.Receive();
  redis.Receive();
  ASSERT_TRUE(WaitUntil([&] { return !direct_client.Exists("k"); }));
  EXPECT_FALSE(TryRunTransaction());

  redis({"SET", "k", std::string(200'000, 'v')});
  redis({"WATCH", "k"});
  redis({"CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "100kb"});
  ASSERT_TRUE(WaitUntil([&] { return !direct_client.Exists("k"); }));
  EXPECT_FALSE(TryRunTransaction());
}

TEST_F(CommandsTest, TransactionsLoseNoUpdateToDirectWriters) {
  constexpr int kIncrementsPerWriter = 1000;
  ASSERT_TRUE(direct_client.Set("n", "0"));
  std::jthread other([&] {
    for (int i = 0; i < kIncrementsPerWriter; ++i) {
      ASSERT_TRUE(direct_client.Increment("n"));
      std::this_thread::yield();
    }
  });
  for (int committed_count = 0; committed_count < kIncrementsPerWriter;) {
    redis({"WATCH", "n"});
    const int current_value = std::stoi(redis.SendRequest({"GET", "n"}).text);
    redis({"MULTI"});
    redis({"SET", "n", std::to_string(current_value + 1)});
    committed_count += redis.SendRequest({"EXEC"}).type == Type::kArray ? 1 : 0;
  }
  other.join();
  EXPECT_EQ(ReadDirect("n"), std::to_string(2 * kIncrementsPerWriter));
}

TEST_F(CommandsTest, FullCacheRejectsAllocatingCommandsAtomicallyAndServesOthers) {
  const int count = FillToMaxmemory();
  ASSERT_GT(count, 100);
  const std::string value(1000, 'v');
  EXPECT_EQ(redis({"SET", "new", value}), kOutOfMemory);
  EXPECT_EQ(redis({"APPEND", "fill:0", value}), kOutOfMemory);
  EXPECT_EQ(redis({"SETRANGE", "new", "500000000", "x"}), kOutOfMemory);
  EXPECT_EQ(redis({"SET", "fill:0", value, "GET"}), kOutOfMemory);
  EXPECT_EQ(redis({"MSET", "fill:0", "short", "new", value}), kOutOfMemory);
  redis({"MULTI"});
  redis({"DEL", "fill:0"});
  redis({"SET", "new", value});
  EXPECT_THAT(redis({"EXEC"}), StartsWith("-EXECABORT Transaction discarded because of: OOM"));
  EXPECT_EQ(ReadDirect("fill:0"), std::string(100, 'x'));
  EXPECT_EQ(redis({"EXPIRE", "fill:0", "1000"}), ":1\r\n");
  EXPECT_EQ(redis({"DEL", "fill:0"}), ":1\r\n");
  EXPECT_EQ(redis.SendRequest({"DBSIZE"}).number, count - 1);
}

TEST_F(CommandsTest, MsetIsAtomicWhileTheIndexGrows) {
  for (const int batch : {2, 37, 400, 3000}) {
    redis({"FLUSHALL"});
    redis({"CONFIG", "SET", "maxmemory", std::to_string(150'000 + 101 * batch)});
    int written = 0;
    const auto write_batch = [&] {
      Arguments arguments = {"MSET"};
      for (int i = 0; i < batch; ++i)
        arguments.insert(arguments.end(), {std::to_string(written + i), ""});
      const bool applied = redis(arguments) == kOk;
      written += applied ? batch : 0;
      return applied;
    };
    // The previous round's index shrinks in the background.
    EXPECT_TRUE(WaitUntil(write_batch));
    while (write_batch()) {
    }
    EXPECT_EQ(redis.SendRequest({"DBSIZE"}).number, written);
  }
}

TEST_F(CommandsTest, MsetIsAtomicUnderEviction) {
  redis({"CONFIG", "SET", "maxmemory", "200kb", "maxmemory-policy", "allkeys-lru"});
  ASSERT_EQ(redis({"SET", "k", std::string(150'000, 'v')}), kOk);
  EXPECT_EQ(redis({"MSET", "first", "v", "k", std::string(210'000, 'v')}), kOutOfMemory);
  EXPECT_EQ(redis({"EXISTS", "first"}), ":0\r\n");
  EXPECT_EQ(redis({"MSET", "first", "v", "k", std::string(150'000, 'w')}), kOk);
}

TEST_F(CommandsTest, TransactionThatDoesNotFitChangesNothing) {
  redis({"CONFIG", "SET", "maxmemory", "256kb"});
  const auto run_transaction = [&](const std::vector<Arguments>& steps) {
    redis({"MULTI"});
    for (const Arguments& step : steps) redis(step);
    return redis({"EXEC"});
  };
  const std::string half(150'000, 'v');
  const Arguments first = {"SET", "a", half};
  for (const Arguments& second : std::vector<Arguments>{{"SET", "b", half, "EX", "1000"},
                                                        {"SETEX", "b", "1000", half},
                                                        {"MSET", "c", "v", "b", half}}) {
    EXPECT_THAT(run_transaction({first, second}), StartsWith("-EXECABORT")) << second[0];
    EXPECT_EQ(redis({"DBSIZE"}), ":0\r\n");
  }
  EXPECT_EQ(run_transaction({first, first}), "*2\r\n+OK\r\n+OK\r\n");
  redis({"CONFIG", "SET", "maxmemory-policy", "allkeys-lru"});
  EXPECT_EQ(run_transaction({{"SET", "b", half}, {"SET", "c", half}}), "*2\r\n+OK\r\n+OK\r\n");
  EXPECT_THAT(run_transaction({{"DEL", "c"}, first, {"SET", "b", half + half}}),
              StartsWith("-EXECABORT"));
}

TEST_F(CommandsTest, TransactionWhoseComputedValueDoesNotFitChangesNothing) {
  redis({"CONFIG", "SET", "maxmemory", "256kb"});
  ASSERT_EQ(redis({"SET", "k", std::string(150'000, 'v')}), kOk);
  for (const Arguments& step : std::vector<Arguments>{{"APPEND", "k", std::string(140'000, 'v')},
                                                      {"SETRANGE", "new", "200000", "v"},
                                                      {"SETBIT", "new", "1600000", "1"},
                                                      {"COPY", "k", "new"},
                                                      {"RENAME", "k", "new"}}) {
    EXPECT_THAT(RunTransaction({{"SET", "first", "v"}, step}).text,
                StartsWith("EXECABORT Transaction discarded because of: OOM"))
        << step[0];
    EXPECT_EQ(redis({"DBSIZE"}), ":1\r\n");
  }
  EXPECT_EQ(RunTransaction({{"APPEND", "k", "v"}}).elements.at(0).number, 150'001);
}

TEST_F(CommandsTest, TransactionUnderVolatilePolicyCountsEveryValueWithoutTtl) {
  redis({"CONFIG", "SET", "maxmemory", "256kb", "maxmemory-policy", "volatile-lru"});
  const std::string value(150'000, 'v');
  EXPECT_THAT(RunTransaction({{"SET", "a", value}, {"SET", "b", value}}).text,
              StartsWith("EXECABORT"));
  EXPECT_EQ(redis({"DBSIZE"}), ":0\r\n");
  const resp::Value reply =
      RunTransaction({{"SET", "a", value, "EX", "1000"}, {"SETEX", "b", "1000", value}});
  EXPECT_EQ(reply.elements.at(1).text, "OK");
}

TEST_F(CommandsTest, InfoAndConfigInTransactionAdmitNoWriterBetweenOtherCommands) {
  ASSERT_TRUE(direct_client.Set("n", "0"));
  const std::jthread writer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) ASSERT_TRUE(direct_client.Increment("n"));
  });
  for (int i = 0; i < 200; ++i) {
    const std::string setting = std::to_string(i);
    const std::vector<resp::Value> replies =
        RunTransaction({{"GET", "n"},
                        {"INFO", "server"},
                        {"ECHO", "middle"},
                        {"CONFIG", "SET", "lfu-decay-time", setting},
                        {"CONFIG", "GET", "lfu-decay-time"},
                        {"GET", "n"}})
            .elements;
    ASSERT_EQ(replies.size(), 6);
    ASSERT_EQ(replies[0], replies[5]);
    ASSERT_THAT(replies[1].text, StartsWith("# Server"));
    ASSERT_EQ(replies[2].text, "middle");
    ASSERT_EQ(replies[3].text, "OK");
    ASSERT_EQ(replies[4].elements.at(1).text, setting);
  }
}

TEST_F(CommandsTest, CommandGetKeysReturnsOnlyKeys) {
  EXPECT_EQ(redis({"COMMAND", "GETKEYS", "MSETEX", "2", "a", "1", "b", "2", "EX", "60"}),
            EncodeCommand({"a", "b"}));
  EXPECT_EQ(redis({"COMMAND", "GETKEYS", "MSET", "a", "1", "b", "2"}), EncodeCommand({"a", "b"}));
  EXPECT_EQ(redis({"COMMAND", "GETKEYS", "OBJECT", "FREQ", "a"}), EncodeCommand({"a"}));
  for (const char* key_count : {"0", "2", "-1", "x", "", "9223372036854775807"}) {
    EXPECT_EQ(redis({"COMMAND", "GETKEYS", "MSETEX", key_count, "a", "1"}),
              "-ERR Invalid arguments specified for command\r\n");
  }
  EXPECT_THAT(redis({"COMMAND", "GETKEYS", "PING"}), HasSubstr("no key arguments"));
  EXPECT_THAT(redis({"COMMAND", "GETKEYS", "GET"}), HasSubstr("Invalid number of arguments"));
  EXPECT_THAT(redis({"COMMAND", "GETKEYS", "NOSUCH"}), HasSubstr("Invalid command"));
  EXPECT_THAT(redis({"COMMAND", "INFO", "MSETEX"}),
              HasSubstr("+movablekeys\r\n:0\r\n:0\r\n:0\r\n"));
}

TEST_F(CommandsTest, WriteLatencySamplesWritesOfShortConnectionsAndNoReads) {
  for (int i = 0; i < 100; ++i) redis({"GET", "k"});
  EXPECT_THAT(redis({"INFO"}), HasSubstr("write_latency_us:0\r\n"));
  for (int i = 0; i < 100; ++i) ASSERT_EQ(RespClient(socket())({"SET", "k", "v"}), kOk);
  EXPECT_THAT(redis({"INFO"}), testing::ContainsRegex("write_latency_us:[0.]*[1-9]"));
}

TEST_F(CommandsTest, EmptyIndexThatFillsLoweredMaxmemoryShrinks) {
  FillKeys(20'000);
  const std::string limit = std::to_string(redis.GetStat("index_bytes") + 100);
  redis.Send(EncodeCommand({"MULTI"}) + EncodeCommand({"FLUSHALL"}) +
             EncodeCommand({"CONFIG", "SET", "maxmemory", limit}) + EncodeCommand({"EXEC"}));
  for (int i = 0; i < 4; ++i) redis.Receive();
  EXPECT_TRUE(WaitUntil([&] { return redis({"SET", "k", std::string(10'000, 'v')}) == kOk; }));
}

TEST_F(CommandsTest, LargeValuesWorkInEveryCommandAndCountOnce) {
  const std::string value = MakeValue("k", 1, kLargeValueBytes);
  EXPECT_EQ(redis({"SET", "k", value}), kOk);
  EXPECT_EQ(redis({"SET", "k", value, "NX"}), kNull);
  EXPECT_TRUE(redis({"MGET", "k", "absent", "k"}) ==
              "*3\r\n" + EncodeBulkString(value) + kNull + EncodeBulkString(value));
  EXPECT_EQ(redis.GetStat("keyspace_hits"), 2);
  EXPECT_EQ(redis.GetStat("keyspace_misses"), 1);
  EXPECT_TRUE(redis({"GETRANGE", "k", "7", "-3"}) ==
              EncodeBulkString(value.substr(7, kLargeValueBytes - 9)));
  EXPECT_EQ(redis.SendRequest({"APPEND", "k", "tail"}).number, kLargeValueBytes + 4);
  EXPECT_EQ(redis({"RENAME", "k", "j"}), kOk);
  EXPECT_TRUE(redis({"GETSET", "j", value}) == EncodeBulkString(value + "tail"));
  redis({"MULTI"});
  redis({"MSET", "k", value});
  redis({"GETDEL", "j"});
  EXPECT_TRUE(redis({"EXEC"}) == "*2\r\n+OK\r\n" + EncodeBulkString(value));
  EXPECT_TRUE(ReadDirect("k") == value);
  EXPECT_EQ(redis({"SET", "k", std::string(30'000'000, 'x')}), kOutOfMemory);
  EXPECT_EQ(redis({"DEL", "k", "j"}), ":1\r\n");
  EXPECT_LT(redis.GetStat("used_memory"), 100'000);
}

TEST_F(CommandsTest, ChunkedCommandsAreAtomicUnderConcurrentWrites) {
  const std::array versions = {MakeValue("k", 1, kLargeValueBytes),
                               MakeValue("k", 2, kLargeValueBytes), MakeValue("k", 3, 100)};
  ASSERT_TRUE(direct_client.Set("k", versions[0]) && direct_client.Set("log", versions[0]));
  constexpr int kAppends = 15;
  {
    const std::jthread overwriter([&](const std::stop_token& stop) {
      for (int i = 0; !stop.stop_requested(); ++i)
        ASSERT_TRUE(direct_client.Set("k", versions[i % 3]));
    });
    const std::jthread appender([&] {
      RespClient other(socket());
      for (int i = 0; i < kAppends; ++i) other({"APPEND", "log", "a"});
    });
    for (int i = 0; i < kAppends; ++i) {
      redis({"APPEND", "log", "b"});
      for (int j = 0; j < 3; ++j)
        EXPECT_TRUE(CheckValue("k", redis.SendRequest({"GET", "k"}).text));
    }
  }
  EXPECT_EQ(redis.SendRequest({"STRLEN", "log"}).number, kLargeValueBytes + 2 * kAppends);
}

TEST_F(CommandsTest, KeyAboveSizeLimitIsRejected) {
  const std::string longest_key(65535, 'k');
  EXPECT_EQ(redis({"SET", longest_key, "v"}), kOk);
  for (const Arguments& arguments :
       {Arguments{"SET", longest_key + "k", "v"},
        Arguments{"RENAME", longest_key, longest_key + "k"},
        Arguments{"MSET", "a", "1", longest_key + "k", "2"}, Arguments{"INCR", longest_key + "k"},
        Arguments{"MSETEX", "1", longest_key + "k", "2"}}) {
    EXPECT_THAT(redis(arguments), HasSubstr("the limit is 65535")) << arguments[0];
  }
  EXPECT_EQ(redis({"DBSIZE"}), ":1\r\n");
}

TEST_F(CommandsTest, ScanReturnsEachExistingKeyOnceWhileTheIndexGrows) {
  constexpr int kKeys = 5000;
  FillKeys(kKeys);
  std::multiset<std::string> returned_keys;
  std::string cursor = "0";
  int added_count = 0;
  do {
    const resp::Value page = redis.SendRequest({"SCAN", cursor, "MATCH", "key:*", "COUNT", "100"});
    cursor = page.elements.at(0).text;
    for (const resp::Value& key : page.elements.at(1).elements) returned_keys.insert(key.text);
    for (int i = 0; i < 100; ++i) ASSERT_TRUE(direct_client.Set(std::to_string(added_count++), ""));
  } while (cursor != "0");
  EXPECT_EQ(returned_keys.size(), kKeys);
  EXPECT_EQ(std::set(returned_keys.begin(), returned_keys.end()).size(), kKeys);
  EXPECT_EQ(redis.SendRequest({"KEYS", "*"}).elements.size(), kKeys + added_count);
  EXPECT_EQ(redis({"FLUSHALL"}), kOk);
  EXPECT_EQ(redis({"RANDOMKEY"}), kNull);
}

TEST_F(CommandsTest, RandomKeyCanReturnEveryKey) {
  FillKeys(5);
  std::set<std::string> returned_keys;
  for (int i = 0; i < 1000; ++i) returned_keys.insert(redis.SendRequest({"RANDOMKEY"}).text);
  EXPECT_THAT(returned_keys, testing::ElementsAre("key:0", "key:1", "key:2", "key:3", "key:4"));
}

TEST_F(CommandsTest, ObjectShowsTheEvictionHistory) {
  redis({"SET", "k", "v"});
  EXPECT_LE(redis.SendRequest({"OBJECT", "IDLETIME", "k"}).number, 30);
  EXPECT_GT(redis.SendRequest({"MEMORY", "USAGE", "k", "SAMPLES", "0"}).number, 2);
  redis({"CONFIG", "SET", "maxmemory-policy", "allkeys-lfu", "lfu-log-factor", "0",
         "lfu-decay-time", "0"});
  redis({"SET", "new", std::string(kLargeValueBytes, 'v')});
  for (const char* command : {"GET", "TOUCH", "EXISTS", "TTL", "TYPE"}) redis({command, "new"});
  EXPECT_EQ(redis({"OBJECT", "FREQ", "new"}), ":7\r\n");
  EXPECT_THAT(redis({"OBJECT", "IDLETIME", "new"}), HasSubstr("idle time not tracked"));
}

TEST_F(CommandsTest, StatsCoverEveryFrontEndAndResetOnlyInInfo) {
  redis({"SET", "k", "v", "EX", "1000"});
  redis({"GET", "k"});
  EXPECT_EQ(RespClient(socket())({"GET", "absent"}), kNull);
  ReadDirect("k");
  EXPECT_EQ(redis.GetStat("keyspace_hits"), 2);
  EXPECT_EQ(redis.GetStat("keyspace_misses"), 1);
  EXPECT_TRUE(WaitUntil([&] { return redis.GetStat("connected_clients") == 2; }));
  EXPECT_EQ(redis({"INFO", "keyspace"}),
            EncodeBulkString("# Keyspace\r\ndb0:keys=1,expires=1,avg_ttl=0\r\n"));
  EXPECT_EQ(redis({"CONFIG", "RESETSTAT"}), kOk);
  EXPECT_EQ(redis.GetStat("keyspace_hits"), 0);

  const auto run_cli = [&](const char* command) {
    return RunProcess({GetProgramPath("larder"), "--dir", daemon.dir(), "--timeout=30s", "--json",
                       command})
        .output;
  };
  EXPECT_THAT(run_cli("stats"), HasSubstr("\"keyspace_hits\":2"));
  EXPECT_THAT(run_cli("clients"),
              HasSubstr("\"id\":" + std::to_string(redis.SendRequest({"CLIENT", "ID"}).number)));
}

TEST_F(CommandsTest, ConfigSetIsAtomic) {
  EXPECT_THAT(
      redis({"CONFIG", "SET", "maxmemory", "8mb", "maxmemory-policy", "lru"}),
      HasSubstr("'maxmemory-policy') - argument(s) must be one of the following: volatile-lru"));
  EXPECT_THAT(redis({"CONFIG", "SET", "maxmemory", "1"}), HasSubstr("at least 64 KiB"));
  EXPECT_THAT(redis({"CONFIG", "SET", "maxmemory-samples", "65"}),
              HasSubstr("between 1 and 64 inclusive"));
  EXPECT_THAT(redis({"CONFIG", "SET", "resp-port", "1"}), HasSubstr("immutable"));
  EXPECT_THAT(redis({"CONFIG", "SET", "appendonly", "yes"}), HasSubstr("immutable"));
  EXPECT_EQ(redis({"CONFIG", "SET", "appendonly", "no"}), kOk);
  EXPECT_EQ(redis({"CONFIG", "GET", "MAXMEMORY", "nosuch"}),
            EncodeCommand({"maxmemory", "25165824"}));
  EXPECT_THAT(redis({"CONFIG", "REWRITE"}), HasSubstr("no config file"));
}

TEST_F(CommandsTest, EveryCommandRepliesToAnyArgumentCount) {
  for (const resp::Value& listed : redis.SendRequest({"COMMAND", "LIST"}).elements) {
    const std::size_t separator_index = listed.text.find('|');
    for (const char* filler : {"1", ""}) {
      RespClient client(socket());
      Arguments arguments = {listed.text.substr(0, separator_index)};
      if (separator_index != std::string::npos)
        arguments.push_back(listed.text.substr(separator_index + 1));
      for (; arguments.size() < 8 && arguments[0] != "quit"; arguments.emplace_back(filler)) {
        ASSERT_NO_THROW(client(arguments)) << listed.text;
      }
    }
  }
  EXPECT_THAT(daemon.GetLog(), Not(HasSubstr("error")));
}

TEST_F(CommandsTest, UnsupportedCommandsReturnErrors) {
  for (const Arguments& arguments : std::vector<Arguments>{{"LPUSH", "k", "v"},
                                                           {"SELECT", "1"},
                                                           {"SAVE"},
                                                           {"EVAL", "return 1", "0"},
                                                           {"SUBSCRIBE", "c"},
                                                           {"CLIENT", "TRACKING", "ON"},
                                                           {"COMMAND", "DOCS"},
                                                           {"SCRIPT", "FLUSH", "nosuch"},
                                                           {"CLIENT", "LIST", "TYPE", "nosuch"},
                                                           {"config|get", "x", "y"},
                                                           {"CONFIG", "SET", "hz", "100"}}) {
    EXPECT_THAT(redis(arguments), StartsWith("-ERR ")) << arguments[0];
  }
}

TEST(RedisConfTest, LoadLogsIgnoredDirectivesAndRewritePreservesThem) {
  const TempDir temp;
  const std::string original = "port 6379\ndir ./\nsave 900 1\nsave 300 10\nmaxmemory 8mb\n";
  DaemonProcess daemon({"--config", temp.Write("redis.conf", original), "--resp", "yes"});
  EXPECT_THAT(daemon.GetLog(), HasSubstr("no meaning here: dir, port, save;"));
  RespClient redis(daemon.dir() / "resp.sock");
  EXPECT_EQ(redis.GetStat("maxmemory"), 8 << 20);
  EXPECT_EQ(redis({"CONFIG", "SET", "lfu-decay-time", "3"}), kOk);
  EXPECT_EQ(redis({"CONFIG", "REWRITE"}), kOk);
  EXPECT_EQ(temp.Read("redis.conf"), original + "lfu-decay-time 3\n");
}

}  // namespace
}  // namespace larder::test
