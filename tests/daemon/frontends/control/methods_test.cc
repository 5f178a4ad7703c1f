#include <larder/client.h>

#include <thread>

#include "tests/daemon/frontends/control/control_client.h"

namespace larder::test {
namespace {

using grpc::StatusCode;
using testing::AllOf;
using testing::HasSubstr;
using namespace std::chrono_literals;

constexpr std::string_view kConfigText =
    "# Mine\r\nMAXMEMORY 8mb  # small\r\nmaxmemory-samples 7\r\n";

class MethodsTest : public testing::Test {
 protected:
  std::string FormatCaller() const {
    return "(uid " + std::to_string(::getuid()) + ", pid " + std::to_string(::getpid()) + ") ";
  }

  TempDir temp;
  std::filesystem::path file = temp.Write("larder.conf", kConfigText);
  DaemonProcess daemon{{"--config", file}};
  ControlClient control{daemon};
  Client client = Client::Open(daemon.dir(), {.timeout = kTestTimeout}).value();
};

TEST_F(MethodsTest, GetConfigDescribesEachSetting) {
  const v1::GetConfigResponse all = control.SendRequest(&Stub::GetConfig);
  std::map<std::string, v1::Setting> settings;
  for (const v1::Setting& setting : all.settings()) settings[setting.name()] = setting;
  EXPECT_EQ(settings["maxmemory"].value(), "8388608");
  EXPECT_EQ(settings["maxmemory-samples"].default_value(), "5");
  EXPECT_TRUE(settings["maxmemory"].live());
  EXPECT_NE(settings["maxmemory"].help(), "");
  EXPECT_EQ(settings["dir"].value(), daemon.dir());
  EXPECT_FALSE(settings["dir"].live());

  v1::GetConfigRequest unknown;
  unknown.add_names("colour");
  EXPECT_THAT(control.TrySendRequest(&Stub::GetConfig, unknown),
              FailsWith(StatusCode::INVALID_ARGUMENT, "unknown setting \"colour\"; use one of"));
}

TEST_F(MethodsTest, SetConfigIsAppliedAndLogged) {
  ASSERT_THAT(control.SetConfig({{"maxmemory", "16MiB"}, {"Maxmemory-Policy", "ALLKEYS-LFU"}}),
              Succeeds());
  EXPECT_EQ(control.GetStat("maxmemory").integer(), 16 << 20);
  EXPECT_EQ(control.GetStat("maxmemory_policy").text(), "allkeys-lfu");
  EXPECT_THAT(daemon.GetLog(),
              HasSubstr(FormatCaller() + "changed maxmemory from \"8mb\" to \"16MiB\""));
}

TEST_F(MethodsTest, SetConfigIsAtomic) {
  const auto set = [&](const std::string& name, const std::string& value) {
    return control.SetConfig({{"lfu-decay-time", "9"}, {name, value}, {"maxmemory-samples", "9"}});
  };
  EXPECT_THAT(set("maxmemory-policy", "lru"),
              FailsWith(StatusCode::INVALID_ARGUMENT, "allkeys-lru"));
  EXPECT_THAT(set("colour", "red"), FailsWith(StatusCode::INVALID_ARGUMENT, "unknown setting"));
  EXPECT_THAT(set("read-group", "no-such"), FailsWith(StatusCode::INVALID_ARGUMENT, "groupadd"));
  EXPECT_THAT(set("LFU-DECAY-TIME", "8"), FailsWith(StatusCode::INVALID_ARGUMENT, "twice"));
  EXPECT_THAT(set("control-port", "1"), FailsWith(StatusCode::FAILED_PRECONDITION, "restart"));
  EXPECT_THAT(set("maxmemory", "9999tb"), FailsWith(StatusCode::FAILED_PRECONDITION, "lower"));
  EXPECT_EQ(control.GetSetting("lfu-decay-time"), "1");
  EXPECT_EQ(control.GetSetting("maxmemory-samples"), "7");
  EXPECT_EQ(control.GetStat("maxmemory").integer(), 8 << 20);
}

TEST_F(MethodsTest, ConcurrentSetConfigCallsLoseNoUpdate) {
  const auto set_increasing_values = [&](const std::string& name) {
    for (int number = 1; number <= 100; ++number) {
      ASSERT_THAT(control.SetConfig({{name, std::to_string(number)}}), Succeeds());
      ASSERT_EQ(control.GetSetting(name), std::to_string(number));
    }
  };
  const std::jthread other(set_increasing_values, "lfu-log-factor");
  set_increasing_values("lfu-decay-time");
}

TEST_F(MethodsTest, DisablingTheLogIsLogged) {
  ASSERT_THAT(control.SetConfig({{"loglevel", "nothing"}}), Succeeds());
  const std::string log = daemon.GetLog();
  EXPECT_THAT(log, HasSubstr(FormatCaller() + "changed loglevel"));
  ASSERT_THAT(control.SetConfig({{"lfu-decay-time", "2"}}), Succeeds());
  EXPECT_EQ(daemon.GetLog(), log);
}

TEST_F(MethodsTest, SaveConfigPreservesFormattingAndSurvivesRestart) {
  ASSERT_THAT(control.SetConfig({{"maxmemory", "12mb"}, {"lfu-decay-time", "3"}}), Succeeds());
  EXPECT_EQ(temp.Read(file), kConfigText);
  EXPECT_EQ(control.SendRequest(&Stub::SaveConfig).path(), file);
  EXPECT_EQ(temp.Read(file),
            "# Mine\r\nMAXMEMORY 12mb  # small\r\nmaxmemory-samples 7\r\nlfu-decay-time 3\r\n");
  daemon.Restart();
  EXPECT_EQ(ControlClient(daemon).GetStat("maxmemory").integer(), 12 << 20);
}

TEST_F(MethodsTest, SaveConfigDoesNotOverwriteInvalidFile) {
  temp.Write(file, "half an edit");
  EXPECT_THAT(control.TrySendRequest(&Stub::SaveConfig),
              FailsWith(StatusCode::FAILED_PRECONDITION, "larder.conf:1: unknown setting"));
  EXPECT_EQ(temp.Read(file), "half an edit");
}

TEST(SaveTest, FailsWithoutConfigFile) {
  const DaemonProcess daemon;
  EXPECT_THAT(ControlClient(daemon).TrySendRequest(&Stub::SaveConfig),
              FailsWith(StatusCode::FAILED_PRECONDITION, "--config"));
}

TEST_F(MethodsTest, GetStatsAndListClientsReportClientOperations) {
  std::string value;
  ASSERT_TRUE(client.Set("key", "value"));
  ASSERT_TRUE(client.Get("key", value) && client.Get("key", value));
  ASSERT_FALSE(client.Get("absent", value));

  EXPECT_EQ(control.GetStat("keys").integer(), 1);
  EXPECT_EQ(control.GetStat("keys").kind(), v1::Stat::KIND_GAUGE);
  EXPECT_EQ(control.GetStat("keyspace_hits").integer(), 2);
  EXPECT_EQ(control.GetStat("keyspace_hits").kind(), v1::Stat::KIND_COUNTER);
  EXPECT_EQ(control.GetStat("used_memory").kind(), v1::Stat::KIND_BYTES);
  EXPECT_NE(control.GetStat("used_memory").help(), "");

  const v1::ListClientsResponse listed = control.SendRequest(&Stub::ListClients);
  ASSERT_EQ(listed.clients_size(), 1);
  const v1::Client& client_info = listed.clients(0);
  EXPECT_EQ(client_info.pid(), ::getpid());
  EXPECT_EQ(client_info.uid(), ::getuid());
  EXPECT_TRUE(client_info.may_write());
  EXPECT_EQ(std::tuple(client_info.hits(), client_info.misses(), client_info.writes()),
            std::tuple(2, 1, 1));
}

TEST_F(MethodsTest, WatchStatsStreamsUpdates) {
  CallContext call;
  v1::WatchStatsRequest request;
  request.set_interval_ms(10);
  const auto stream = control.stub().WatchStats(&call, request);
  const auto read_key_count = [&] {
    v1::StatsResponse response;
    if (!stream->Read(&response)) throw std::runtime_error("the stream ended");
    return std::ranges::find(response.stats(), "keys", &v1::Stat::name)->integer();
  };
  EXPECT_EQ(read_key_count(), 0);
  ASSERT_TRUE(client.Set("key", "value"));
  EXPECT_TRUE(WaitUntil([&] { return read_key_count() == 1; }));
  call.TryCancel();

  CallContext short_interval_call;
  request.set_interval_ms(1);
  EXPECT_THAT(control.stub().WatchStats(&short_interval_call, request)->Finish(),
              FailsWith(StatusCode::INVALID_ARGUMENT, "at least 10"));
}

TEST_F(MethodsTest, InspectKeyDescribesBinaryKeyOfMaximumLength) {
  v1::InspectKeyRequest request;
  request.set_key(std::string(65'535, '\xff'));
  EXPECT_THAT(control.TrySendRequest(&Stub::InspectKey, request),
              FailsWith(StatusCode::NOT_FOUND, "\\xff"));
  ASSERT_TRUE(client.Set(request.key(), "12345", {.ttl = 1h}));

  v1::InspectKeyResponse key = control.SendRequest(&Stub::InspectKey, request);
  EXPECT_EQ(key.value_bytes(), 5);
  EXPECT_GT(key.memory_bytes(), 65'540);
  EXPECT_THAT(key.ttl_ms(), AllOf(testing::Gt(3'000'000), testing::Le(3'600'000)));
  EXPECT_TRUE(key.has_idle_ms() && !key.has_frequency());

  ASSERT_TRUE(client.Persist(request.key()));
  ASSERT_THAT(control.SetConfig({{"maxmemory-policy", "allkeys-lfu"}}), Succeeds());
  key = control.SendRequest(&Stub::InspectKey, request);
  EXPECT_TRUE(key.has_frequency() && !key.has_idle_ms() && !key.has_ttl_ms());
}

TEST_F(MethodsTest, FlushRejectsAPrefixWithAnAsteriskOnlyIfNoKeyMatches) {
  for (const char* key : {"a:1", "a:*1"}) ASSERT_TRUE(client.Set(key, "value"));
  v1::FlushRequest request;
  request.set_prefix("a:*");
  EXPECT_EQ(control.SendRequest(&Stub::Flush, request).deleted_keys(), 1);
  EXPECT_THAT(control.TrySendRequest(&Stub::Flush, request),
              FailsWith(StatusCode::INVALID_ARGUMENT, "not a glob pattern"));
  EXPECT_TRUE(client.Exists("a:1"));
}

TEST_F(MethodsTest, FlushDeletesByPrefixAndLogsTheCaller) {
  for (const char* key : {"a\n1", "a\n2", "b"}) ASSERT_TRUE(client.Set(key, "value"));
  v1::FlushRequest request;
  request.set_prefix("a\n");
  EXPECT_EQ(control.SendRequest(&Stub::Flush, request).deleted_keys(), 2);
  EXPECT_TRUE(client.Exists("b"));
  EXPECT_EQ(control.SendRequest(&Stub::Flush).deleted_keys(), 1);
  EXPECT_FALSE(client.Exists("b"));
  EXPECT_THAT(daemon.GetLog(),
              AllOf(HasSubstr(FormatCaller() + R"(flushed the keys that start with "a\n")"),
                    HasSubstr(FormatCaller() + "flushed every key")));
}

}  // namespace
}  // namespace larder::test
