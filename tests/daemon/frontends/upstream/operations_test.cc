// Client behaviour while the upstream is healthy.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "proto/ipc/directory.h"
#include "tests/daemon/frontends/upstream/host.h"
#include "tests/support/redis_process.h"
#include "tests/support/results.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

class MirrorTest : public testing::Test {
 protected:
  RedisProcess redis;
  Host host{redis.url(), {"--upstream-prefixes=m:, shared/"}};
  Client& cache = host.client();
};

TEST_F(MirrorTest, ValuesAndMissesAreFetchedOnceAndInvalidatedOnChange) {
  redis.Run({"SET", "m:present", "one"});
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(host.Read("m:present"), "one");
    EXPECT_EQ(host.Read("m:absent"), kMiss);
  }
  EXPECT_EQ(redis.GetCallCount("get"), 2);

  redis.Run({"SET", "m:absent", ""});
  EXPECT_TRUE(host.WaitForCachedValue("m:absent", ""));
  redis.Run({"APPEND", "m:present", " more"});
  EXPECT_TRUE(host.WaitForCachedValue("m:present", "one more"));
  redis.Run({"DEL", "m:present"});
  EXPECT_TRUE(host.WaitForCachedValue("m:present", kMiss));
  redis.Run({"FLUSHALL"});
  EXPECT_TRUE(host.WaitForCachedValue("m:absent", kMiss));
}

TEST_F(MirrorTest, KeysOutsideThePrefixesStayLocal) {
  redis.Run({"SET", "theirs", "1"});
  ASSERT_TRUE(cache.Set("ours", "2"));
  ASSERT_TRUE(cache.Set("shared/key", "3"));
  EXPECT_EQ(host.Read("theirs"), kMiss);
  EXPECT_EQ(redis.Run({"GET", "ours"}), "(nil)");
  EXPECT_EQ(host.Read("shared/key"), "3");

  std::vector<std::string> scanned_keys;
  cache.Scan("", [&](std::string_view key) { return scanned_keys.emplace_back(key), true; });
  EXPECT_THAT(scanned_keys, testing::ElementsAre("ours"));
  EXPECT_FALSE(cache.ReadError());

  redis.Run({"FLUSHALL"});
  EXPECT_TRUE(host.WaitForValue("shared/key", kMiss));
  EXPECT_EQ(host.Read("ours"), "2");
}

TEST_F(MirrorTest, EveryKindOfReadFetches) {
  redis.Run({"MSET", "m:exists", "1", "m:view", "2", "m:token", "3"});
  std::string value;
  EXPECT_TRUE(cache.Exists("m:exists"));
  EXPECT_FALSE(cache.Exists("m:absent"));
  EXPECT_FALSE(cache.Exists("m:absent"));
  EXPECT_EQ(cache.GetView("m:view").value_or(View()).bytes(), "2");
  EXPECT_FALSE(cache.GetView("m:absent"));
  EXPECT_TRUE(cache.GetWithToken("m:token", value));
  EXPECT_EQ(value, "3");
  EXPECT_EQ(cache.Ttl("m:exists"), Client::kNoExpiry);
  EXPECT_EQ(cache.Ttl("m:unknown"), std::nullopt);
}

TEST_F(MirrorTest, GetManyPipelinesFetchesAndMarksFailedKeys) {
  std::vector<std::string> names = {"local", "nothing", "m:list", "m:absent"};
  ASSERT_TRUE(cache.Set("local", "local"));
  redis.Run({"RPUSH", "m:list", "item"});
  RedisClient direct(redis.socket());
  while (names.size() < 600) {
    const std::string& name = names.emplace_back("m:" + std::to_string(names.size()));
    direct.Run({"SET", name, name});
  }
  const auto get_redis_read_count = [&] {
    const std::string stats = direct.Run({"INFO", "stats"});
    return std::stoi(stats.substr(stats.find(':', stats.find("total_reads_processed")) + 1));
  };
  const int before = get_redis_read_count();
  const std::vector<std::string_view> keys(names.begin(), names.end());
  std::vector<Fetched> results;
  EXPECT_EQ(cache.GetMany(keys, results), keys.size() - 3);
  EXPECT_LT(get_redis_read_count() - before, 30);
  EXPECT_EQ(cache.ReadError().value_or(Error()).code, ErrorCode::kWrongType);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    EXPECT_EQ(results[i].value, i == 0 || i > 3 ? keys[i] : "");
    EXPECT_EQ(!results[i].hit && results[i].failed, keys[i] == "m:list");
  }
}

TEST_F(MirrorTest, MirroredEntryExpiresAtUpstreamTtlWithoutInvalidation) {
  redis.Run({"SET", "m:long", "value", "PX", "500000"});
  EXPECT_EQ(host.Read("m:long"), "value");
  EXPECT_THAT(cache.Ttl("m:long"),
              testing::Optional(testing::AllOf(testing::Gt(400s), testing::Le(500s))));

  redis.Run({"SET", "m:brief", "value", "PX", "300"});
  host.Read("m:brief");
  const Client short_timeout_client = host.OpenClient({.timeout = 100ms});
  host.daemon().Pause();
  std::this_thread::sleep_for(310ms);
  EXPECT_NE(ReadValue(short_timeout_client, "m:brief"), "value");
  EXPECT_EQ(ReadValue(short_timeout_client, "m:long"), "value");
}

TEST_F(MirrorTest, WritesAreForwardedAndImmediatelyReadable) {
  for (int i = 0; i < 200; ++i) {
    ASSERT_TRUE(cache.Set("m:key", std::to_string(i)));
    ASSERT_EQ(host.Read("m:key"), std::to_string(i));
  }
  EXPECT_EQ(redis.Run({"GET", "m:key"}), "199");
  EXPECT_EQ(GetErrorCode(cache.Set("m:key", "x", {.only_if = OnlyIf::kAbsent})),
            ErrorCode::kExists);
  EXPECT_EQ(GetErrorCode(cache.Set("m:no", "x", {.only_if = OnlyIf::kPresent})),
            ErrorCode::kNotFound);

  EXPECT_TRUE(cache.Expire("m:key", 1h));
  EXPECT_TRUE(cache.Set("m:key", "kept", {.keep_ttl = true}));
  EXPECT_GT(std::stoi(redis.Run({"TTL", "m:key"})), 3000);
  EXPECT_TRUE(cache.Persist("m:key"));
  EXPECT_TRUE(cache.Persist("m:key"));
  EXPECT_EQ(redis.Run({"TTL", "m:key"}), "-1");
  EXPECT_TRUE(cache.Set("m:key", "x", {.ttl = std::chrono::milliseconds::max()}));

  EXPECT_EQ(cache.Delete("m:key"), true);
  EXPECT_EQ(host.Read("m:key"), kMiss);
  EXPECT_EQ(cache.Delete("m:key"), false);
  EXPECT_EQ(GetErrorCode(cache.Expire("m:key", 1h)), ErrorCode::kNotFound);
  EXPECT_EQ(GetErrorCode(cache.Persist("m:key")), ErrorCode::kNotFound);

  EXPECT_TRUE(cache.Post(Write::Set("m:posted", "sent")));
  EXPECT_TRUE(cache.Flush());
  EXPECT_EQ(redis.Run({"GET", "m:posted"}), "sent");
}

TEST_F(MirrorTest, MirroredBatchReturnsSameResultsAsLocalBatch) {
  constexpr std::int64_t kMaxInteger = std::numeric_limits<std::int64_t>::max();
  const std::vector<std::function<Write(std::string_view)>> steps = {
      [](auto key) { return Write::Increment(key, 1, {.only_if_present = true}); },
      [](auto key) { return Write::Increment(key, 1, {.initial = kMaxInteger}); },
      [](auto key) { return Write::Increment(key, 2, {.initial = kMaxInteger - 5, .ttl = 1h}); },
      [](auto key) { return Write::Increment(key, 2, {.initial = 7, .ttl = 1ms}); },
      [](auto key) { return Write::Increment(key, 2, {.ttl = 1h}); },
      [](auto key) { return Write::Increment(key, 2); },
      [](auto key) { return Write::Set(key, "text", {.ttl = 0ms}); },
      [](auto key) { return Write::Set(key, "text"); },
      [](auto key) { return Write::Increment(key, 1); },
      [](auto key) { return Write::Increment(key, 1, {.initial = 1}); },
      [](auto key) { return Write::Delete(key); },
      [](auto key) { return Write::Increment(key, -3); }};
  std::vector<Write> writes;
  for (const auto& step : steps)
    writes.insert(writes.end(), {step("local"), step("m:a"), step("m:b")});
  const std::vector<Result<std::int64_t>> results = cache.Apply(writes);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Result<std::int64_t>& local = results[i - i % 3];
    EXPECT_EQ(GetErrorCode(results[i]), GetErrorCode(local)) << i;
    EXPECT_EQ(results[i].value_or(0), local.value_or(0)) << i;
  }
  EXPECT_EQ(redis.Run({"GET", "m:b"}), "-3");
}

TEST_F(MirrorTest, HostLocalOperationsAreRejectedForMirroredKeys) {
  ASSERT_TRUE(cache.Set("m:key", "value"));
  std::string value;
  const CasToken token = cache.GetWithToken("m:key", value).value_or(CasToken());
  EXPECT_EQ(GetErrorCode(cache.CompareAndSwap("m:key", "new", token)), ErrorCode::kUnsupported);
  EXPECT_EQ(GetErrorCode(cache.DeletePrefix("m")), ErrorCode::kUnsupported);
  EXPECT_EQ(GetErrorCode(cache.DeletePrefix("m:k")), ErrorCode::kUnsupported);
  EXPECT_EQ(GetErrorCode(cache.GetOrCompute("m:key", [] { return "new"; })),
            ErrorCode::kUnsupported);
  EXPECT_EQ(GetErrorCode(cache.Apply({{Write::SetFrequency("m:key", 9)}})[0]),
            ErrorCode::kUnsupported);
  EXPECT_THAT(host.RunCli({"scan", "m:"}).errors, HasSubstr("not supported for mirrored keys"));
  EXPECT_EQ(cache.DeletePrefix("other"), 0U);
  EXPECT_EQ(redis.Run({"GET", "m:key"}), "value");
}

TEST_F(MirrorTest, NonStringKeyReturnsWrongTypeInsteadOfMiss) {
  redis.Run({"HSET", "m:hash", "field", "value"});
  EXPECT_THAT(host.Read("m:hash"), HasSubstr("not a string"));
  EXPECT_EQ(host.Read("local"), kMiss);
  EXPECT_EQ(GetErrorCode(cache.Increment("m:hash")), ErrorCode::kWrongType);
  EXPECT_EQ(host.RunCli({"get", "m:hash"}).status, 2);
  EXPECT_EQ(host.RunCli({"exists", "m:hash"}).status, 2);
  EXPECT_EQ(host.RunCli({"get", "m:absent"}).status, 1);
}

TEST_F(MirrorTest, FlushAndEvictionDoNotDeleteUpstreamKeys) {
  ASSERT_EQ(host.RunCli({"config", "set", "maxmemory", "4mb"}).status, 0);
  for (const std::size_t size : {100'000, 1'000'000, 6'000'000}) {
    for (int i = 0; i < 5; ++i) {
      const std::string key = "m:" + std::to_string(size + i);
      ASSERT_TRUE(cache.Set(key, MakeValue(key, 1, size)));
      for (int read_index = 0; read_index < 2; ++read_index)
        EXPECT_EQ(CheckValue(key, host.Read(key)), 1);
    }
  }
  EXPECT_NE(host.GetStat("evicted_keys"), "0");
  // The largest values exceed maxmemory, so every read fetches them.
  EXPECT_EQ(redis.GetCallCount("get"), 20);
  ASSERT_EQ(host.RunCli({"flush", "--yes"}).status, 0);
  EXPECT_EQ(redis.Run({"DBSIZE"}), "15");
  EXPECT_EQ(CheckValue("m:1000004", host.Read("m:1000004")), 1);
}

TEST_F(MirrorTest, ForkedChildAndParentReceiveTheirOwnResponses) {
  const auto run_increments = [&](const std::string& key) {
    for (int i = 1; i <= 200; ++i) {
      if (cache.Increment(key) != i || host.Read(key) != std::to_string(i)) return 1;
    }
    return 0;
  };
  ASSERT_EQ(host.Read("m:before"), kMiss);
  ChildProcess child = ChildProcess::Fork([&] { return run_increments("m:child"); });
  EXPECT_EQ(run_increments("m:parent"), 0);
  EXPECT_EQ(child.Wait(), 0);
}

TEST_F(MirrorTest, PrefixChangeDeletesEntriesThatSwitchBetweenLocalAndMirrored) {
  redis.Run({"MSET", "m:key", "upstream", "new:key", "upstream"});
  ASSERT_EQ(host.Read("m:key"), "upstream");
  ASSERT_TRUE(cache.Set("new:key", "local"));
  ASSERT_TRUE(cache.Set("always", "local"));
  host.daemon().flags().emplace_back("--upstream-prefixes=new:");
  host.daemon().Restart();

  // The client still has the old prefixes and writes locally, which the daemon rejects.
  EXPECT_EQ(GetErrorCode(cache.Set("new:other", "x")), ErrorCode::kUnavailable);
  EXPECT_TRUE(cache.Set("new:other", "x"));
  EXPECT_EQ(redis.Run({"GET", "new:other"}), "x");
  EXPECT_EQ(host.Read("new:key"), "upstream");
  EXPECT_EQ(host.Read("m:key"), kMiss);

  host.daemon().flags() = {"--maxmemory=64mb"};
  host.daemon().Restart();
  EXPECT_TRUE(host.WaitForValue("new:key", kMiss));
  EXPECT_EQ(host.GetStat("keys"), "1");
  EXPECT_EQ(host.Read("always"), "local");
}

TEST_F(MirrorTest, DumpExcludesMirroredEntries) {
  redis.Run({"MSET", "m:small", "copy", "m:large", std::string(10'000, 'x')});
  ASSERT_EQ(host.Read("m:small"), "copy");
  ASSERT_TRUE(cache.Exists("m:large"));
  ASSERT_FALSE(cache.Exists("m:absent"));
  ASSERT_TRUE(cache.Set("local", "original"));
  const TempDir files;
  ASSERT_EQ(host.RunCli({"dump", files.path() / "dump"}).status, 0);
  EXPECT_THAT(files.Read("dump"), HasSubstr("original"));
  for (const char* key : {"m:small", "m:large", "m:absent"}) {
    EXPECT_THAT(files.Read("dump"), testing::Not(HasSubstr(key)));
  }
}

TEST_F(MirrorTest, LoadNeverWritesUpstream) {
  ASSERT_TRUE(cache.Set("key", "from long ago"));
  const TempDir files;
  ASSERT_EQ(host.RunCli({"dump", files.path() / "dump"}).status, 0);
  const Host unprefixed_host(redis.url());
  EXPECT_THAT(unprefixed_host.RunCli({"load", files.path() / "dump"}).errors,
              HasSubstr("1 rejected"));
  EXPECT_EQ(redis.Run({"DBSIZE"}), "0");
}

TEST(MirrorOptionsTest, RespCommandsRejectMirroredKeys) {
  const RedisProcess redis;
  const Host host(redis.url(), {"--upstream-prefixes=m:", "--resp=yes"});
  redis.Run({"SET", "m:key", "value"});
  ASSERT_EQ(host.Read("m:key"), "value");
  RedisClient client(host.dir() / kRespSocketName);
  client.Run({"SET", "local", "1"});
  const std::vector<std::vector<std::string_view>> commands = {{"GET", "m:key"},
                                                               {"SET", "m:key", "x"},
                                                               {"MSET", "local", "2", "m:key", "x"},
                                                               {"DEL", "local", "m:key"},
                                                               {"RENAME", "local", "m:key"},
                                                               {"COPY", "m:key", "local"},
                                                               {"WATCH", "m:key"},
                                                               {"OBJECT", "ENCODING", "m:key"}};
  for (const std::vector<std::string_view>& command : commands) {
    EXPECT_THAT(client.Call(command).text, HasSubstr("is mirrored")) << command[0];
  }
  EXPECT_EQ(client.Run({"GET", "local"}), "1");
  EXPECT_EQ(client.Call({"KEYS", "*"}).elements.size(), 1);
  client.Run({"FLUSHALL"});
  EXPECT_EQ(host.Read("m:key"), "value");
}

TEST(MirrorOptionsTest, UrlSelectsDatabaseAndMaxAgeExpiresMirroredEntries) {
  const RedisProcess redis;
  const Host host("unix://" + redis.socket().string() + "?db=1", {"--upstream-max-age=100ms"});
  redis.Run({"SET", "key", "first database"});
  EXPECT_EQ(host.Read("key"), kMiss);
  // SWAPDB sends no invalidation.
  redis.Run({"SWAPDB", "0", "1"});
  EXPECT_TRUE(host.WaitForValue("key", "first database"));
}

}  // namespace
}  // namespace larder::test
