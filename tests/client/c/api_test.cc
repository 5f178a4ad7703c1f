#include <gmock/gmock.h>
#include <larder/larder.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/daemon_process.h"
#include "tests/support/redis_process.h"

namespace larder::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string ConsumeValue(larder_value*& value) {
  std::string bytes(static_cast<const char*>(larder_value_data(value)), larder_value_size(value));
  larder_value_free(&value);
  return bytes;
}

int LoadText(void* text, larder_output* output) {
  const std::string& bytes = *static_cast<std::string*>(text);
  return larder_output_append(output, bytes.data(), bytes.size());
}

int CollectKey(void* keys, const void* key, std::size_t size) {
  static_cast<std::vector<std::string>*>(keys)->emplace_back(static_cast<const char*>(key), size);
  return 0;
}

class CApiTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(larder_open(daemon.dir().c_str(), 0, kTestTimeout.count(), &client), LARDER_OK);
  }
  void TearDown() override { larder_close(&client); }

  larder_status SetValue(std::string_view key, std::string_view value, std::int64_t ttl_ms = 0,
                         std::uint32_t flags = 0) const {
    return larder_set(client, key.data(), key.size(), value.data(), value.size(), ttl_ms, flags);
  }

  std::string GetValue(std::string_view key) const {
    larder_value* value = nullptr;
    return larder_view(client, key.data(), key.size(), &value) == LARDER_OK ? ConsumeValue(value)
                                                                            : "miss";
  }

  std::string ComputeValue(std::string text) const {
    larder_value* value = nullptr;
    const larder_status status =
        larder_get_or_compute(client, "k", 1, LoadText, &text, nullptr, &value, nullptr);
    return status == LARDER_OK ? ConsumeValue(value) : larder_last_error();
  }

  // Calls every function that takes a key, and returns the statuses.
  static std::vector<larder_status> CallAllKeyFunctions(larder_client* handle, const char* key,
                                                        std::size_t size) {
    larder_value* value = nullptr;
    larder_read read{key, size};
    larder_write write{.key = key, .key_size = size};
    return {larder_get(handle, key, size, nullptr, 0, nullptr),
            larder_get_many(handle, &read, 1),
            larder_view(handle, key, size, &value),
            larder_get_with_token(handle, key, size, &value, nullptr),
            larder_exists(handle, key, size),
            larder_ttl(handle, key, size, nullptr),
            larder_scan(handle, key, size, CollectKey, nullptr),
            larder_set(handle, key, size, "", 0, 0, 0),
            larder_compare_and_swap(handle, key, size, "", 0, 0, 0, 0),
            larder_delete(handle, key, size),
            larder_delete_prefix(handle, key, size, nullptr),
            larder_increment(handle, key, size, 1, 0, 0, nullptr),
            larder_touch(handle, key, size, 0),
            larder_apply(handle, &write, 1),
            larder_post(handle, &write),
            larder_get_or_compute(handle, key, size, LoadText, nullptr, nullptr, &value, nullptr)};
  }

  DaemonProcess daemon{{"--maxmemory", "16mb"}};
  larder_client* client = nullptr;
};

TEST_F(CApiTest, GetFillsTheBufferOrReturnsTheRequiredSize) {
  ASSERT_EQ(SetValue("k", "value"), LARDER_OK);
  std::string buffer = "......";
  std::size_t size = 0;
  EXPECT_EQ(larder_get(client, "k", 1, buffer.data(), 4, &size), LARDER_BUFFER_TOO_SMALL);
  EXPECT_EQ(size, 5);
  EXPECT_EQ(larder_get(client, "k", 1, buffer.data(), 5, &size), LARDER_OK);
  EXPECT_EQ(buffer, "value.");
  EXPECT_EQ(larder_get(client, "x", 1, buffer.data(), 5, &size), LARDER_NOT_FOUND);
  EXPECT_EQ(size, 0);

  EXPECT_EQ(larder_set(client, nullptr, 0, nullptr, 0, 0, 0), LARDER_OK);
  EXPECT_EQ(larder_get(client, nullptr, 0, nullptr, 0, nullptr), LARDER_OK);
}

TEST_F(CApiTest, ConditionalWritesTtlsAndCountersReturnTheExpectedStatus) {
  std::int64_t number = -1;
  EXPECT_EQ(SetValue("k", "1", 0, LARDER_IF_PRESENT), LARDER_NOT_FOUND);
  EXPECT_EQ(larder_increment(client, "k", 1, 1, 0, LARDER_IF_PRESENT, nullptr), LARDER_NOT_FOUND);
  EXPECT_EQ(SetValue("k", "1", 100'000, LARDER_IF_ABSENT), LARDER_OK);
  EXPECT_EQ(SetValue("k", "2", 0, LARDER_IF_ABSENT), LARDER_EXISTS);
  EXPECT_EQ(larder_increment(client, "k", 1, 41, 0, 0, &number), LARDER_OK);
  EXPECT_EQ(number, 42);
  EXPECT_EQ(larder_increment(client, "k", 1, INT64_MAX, 0, 0, nullptr), LARDER_OVERFLOW);

  larder_value* value = nullptr;
  std::uint64_t token = 0;
  ASSERT_EQ(larder_get_with_token(client, "k", 1, &value, &token), LARDER_OK);
  EXPECT_EQ(ConsumeValue(value), "42");
  EXPECT_EQ(larder_compare_and_swap(client, "k", 1, "x", 1, token, 0, LARDER_KEEP_TTL), LARDER_OK);
  EXPECT_EQ(larder_compare_and_swap(client, "k", 1, "y", 1, token, 0, 0), LARDER_CONFLICT);
  EXPECT_EQ(larder_increment(client, "k", 1, 1, 0, 0, nullptr), LARDER_NOT_AN_INTEGER);

  EXPECT_EQ(larder_ttl(client, "k", 1, &number), LARDER_OK);
  EXPECT_THAT(number, testing::AllOf(testing::Gt(0), testing::Le(100'000)));
  EXPECT_EQ(larder_touch(client, "k", 1, LARDER_NO_EXPIRY), LARDER_OK);
  EXPECT_EQ(larder_ttl(client, "k", 1, &number), LARDER_OK);
  EXPECT_EQ(number, LARDER_NO_EXPIRY);
  EXPECT_EQ(larder_delete(client, "k", 1), LARDER_OK);
  EXPECT_EQ(larder_delete(client, "k", 1), LARDER_NOT_FOUND);
}

TEST_F(CApiTest, BatchesReturnAStatusPerItem) {
  std::array<larder_write, 4> writes = {{{LARDER_WRITE_SET, 0, "a1", 2, "long", 4},
                                         {LARDER_WRITE_SET, LARDER_IF_ABSENT, "a1", 2},
                                         {LARDER_WRITE_DELETE, 0, "a3", 2},
                                         {LARDER_WRITE_INCREMENT, 0, "a2", 2, nullptr, 0, 0, 7}}};
  EXPECT_EQ(larder_apply(client, writes.data(), writes.size()), LARDER_EXISTS);
  EXPECT_STREQ(larder_last_error(), "key exists");
  EXPECT_EQ(writes[2].status, LARDER_NOT_FOUND);
  EXPECT_EQ(writes[3].sum, 7);

  char byte = 0;
  std::vector<larder_read> reads(40, {"a3", 2});
  reads[0] = {"a1", 2, &byte, 1};
  reads[39] = {"a2", 2, &byte, 1};
  EXPECT_EQ(larder_get_many(client, reads.data(), reads.size()), LARDER_OK);
  EXPECT_THAT((std::array{reads[0].status, reads[1].status, reads[39].status}),
              ElementsAre(LARDER_BUFFER_TOO_SMALL, LARDER_NOT_FOUND, LARDER_OK));
  EXPECT_EQ(byte, '7');

  std::vector<std::string> keys;
  EXPECT_EQ(larder_scan(client, "a", 1, CollectKey, &keys), LARDER_OK);
  EXPECT_THAT(keys, testing::UnorderedElementsAre("a1", "a2"));
  std::uint64_t deleted = 0;
  EXPECT_EQ(larder_delete_prefix(client, "a", 1, &deleted), LARDER_OK);
  EXPECT_EQ(deleted, 2);

  writes[3].kind = 99;
  EXPECT_EQ(larder_apply(client, writes.data(), writes.size()), LARDER_INVALID_ARGUMENT);
  EXPECT_EQ(writes[0].status, LARDER_INVALID_ARGUMENT);
  EXPECT_EQ(GetValue("a1"), "miss");
}

TEST_F(CApiTest, AFlushReportsPostedWritesThatFailed) {
  const larder_write write{LARDER_WRITE_SET, LARDER_IF_ABSENT, "k", 1, "v", 1};
  EXPECT_EQ(larder_post(client, &write), LARDER_OK);
  EXPECT_EQ(larder_post(client, &write), LARDER_OK);
  std::vector<std::string> failed_keys;
  const auto record_failure = [](void* keys, const void* key, std::size_t size, larder_status) {
    CollectKey(keys, key, size);
  };
  EXPECT_EQ(larder_flush(client, record_failure, &failed_keys), LARDER_EXISTS);
  EXPECT_THAT(failed_keys, ElementsAre("k"));
  EXPECT_EQ(larder_flush(client, nullptr, nullptr), LARDER_OK);
  EXPECT_EQ(GetValue("k"), "v");
}

TEST_F(CApiTest, AViewOutlivesItsKeyClientAndDaemon) {
  const std::string large_value(1 << 20, 'a');
  ASSERT_EQ(SetValue("k", large_value), LARDER_OK);
  larder_value* view = nullptr;
  ASSERT_EQ(larder_view(client, "k", 1, &view), LARDER_OK);
  for (int i = 0; i < 4; ++i) ASSERT_EQ(SetValue("k", std::string(1 << 20, 'b')), LARDER_OK);
  larder_close(&client);
  daemon.Kill();
  EXPECT_TRUE(ConsumeValue(view) == large_value);
}

TEST_F(CApiTest, AWaiterTakesOverFromAKilledLoader) {
  ChildProcess loader = ChildProcess::Fork([&] {
    const larder_compute_options options{.time_limit_ms = 600'000};
    larder_value* value = nullptr;
    const auto blocking_loader = [](void*, larder_output*) {
      return ::dprintf(1, "loading") + ::pause();
    };
    return larder_get_or_compute(client, "k", 1, blocking_loader, nullptr, &options, &value,
                                 nullptr);
  });
  ASSERT_TRUE(loader.WaitForOutput("loading"));
  ChildProcess waiter =
      ChildProcess::Fork([&] { return ComputeValue("waiter") == "waiter" ? 0 : 1; });
  loader.Kill();
  EXPECT_EQ(waiter.Wait(), 0);
  EXPECT_EQ(ComputeValue("too late"), "waiter");
}

TEST_F(CApiTest, AFailedOrIncompleteLoadStoresNothing) {
  const larder_loader returns_error = [](void*, larder_output*) { return 7; };
  const larder_loader ignores_append_error = [](void*, larder_output* output) {
    larder_output_append(output, nullptr, 1);
    return 0;
  };
  for (const larder_loader loader : {returns_error, ignores_append_error}) {
    larder_value* value = nullptr;
    EXPECT_EQ(larder_get_or_compute(client, "k", 1, loader, nullptr, nullptr, &value, nullptr),
              LARDER_LOADER_FAILED);
  }
  EXPECT_EQ(ComputeValue("good"), "good");
}

TEST_F(CApiTest, EveryFunctionRejectsNullPointersLongKeysAndAClosedClient) {
  const std::string long_key(65536, 'k');
  EXPECT_THAT(CallAllKeyFunctions(client, nullptr, 1), testing::Each(LARDER_INVALID_ARGUMENT));
  EXPECT_THAT(CallAllKeyFunctions(client, long_key.data(), long_key.size()),
              testing::Each(LARDER_TOO_LARGE));
  larder_value* value = nullptr;
  larder_client* other_client = nullptr;
  const larder_compute_options negative_grace{.grace_ms = -1};
  const std::array statuses = {
      larder_get(client, "k", 1, nullptr, 1, nullptr),
      larder_get_many(client, nullptr, 1),
      larder_view(client, "k", 1, nullptr),
      larder_scan(client, "", 0, nullptr, nullptr),
      larder_set(client, "k", 1, nullptr, 1, 0, 0),
      SetValue("k", "v", -1),
      SetValue("k", "v", 0, 64),
      SetValue("k", "v", 0, LARDER_IF_ABSENT | LARDER_IF_PRESENT),
      larder_touch(client, "k", 1, -1),
      larder_apply(client, nullptr, 1),
      larder_post(client, nullptr),
      larder_flush(nullptr, nullptr, nullptr),
      larder_output_append(nullptr, "", 0),
      larder_get_or_compute(client, "k", 1, nullptr, nullptr, nullptr, &value, nullptr),
      larder_get_or_compute(client, "k", 1, LoadText, nullptr, &negative_grace, &value, nullptr),
      larder_open(daemon.dir().c_str(), 0, 0, nullptr),
      larder_open(daemon.dir().c_str(), 64, 0, &other_client),
      larder_open(daemon.dir().c_str(), 0, -1, &other_client)};
  EXPECT_THAT(statuses, testing::Each(LARDER_INVALID_ARGUMENT));
  EXPECT_EQ(GetValue("k"), "miss");

  larder_close(&client);
  larder_close(nullptr);
  larder_value_free(nullptr);
  EXPECT_EQ(larder_value_size(nullptr), 0);
  EXPECT_THAT(CallAllKeyFunctions(client, "k", 1), testing::Each(LARDER_INVALID_ARGUMENT));
  std::thread([] { EXPECT_STREQ(larder_last_error(), ""); }).join();
  EXPECT_THAT(larder_last_error(), HasSubstr("closed"));
}

TEST_F(CApiTest, OptionalClientConnectsWhenTheDaemonStarts) {
  larder_close(&client);
  daemon.Kill();
  EXPECT_EQ(larder_open(daemon.dir().c_str(), 0, 10, &client), LARDER_UNAVAILABLE);
  EXPECT_THAT(larder_last_error(), HasSubstr("start larderd"));
  ASSERT_EQ(larder_open(daemon.dir().c_str(), LARDER_OPEN_DAEMON_OPTIONAL, 0, &client), LARDER_OK);
  EXPECT_EQ(GetValue("k"), "miss");
  EXPECT_EQ(larder_delete(client, "k", 1), LARDER_UNAVAILABLE);
  daemon.Start();
  EXPECT_TRUE(WaitUntil([&] { return SetValue("k", "v") == LARDER_OK; }));
}

TEST_F(CApiTest, TheExampleSharesItsGreetingBetweenRuns) {
  const auto run_example = [&] {
    return RunProcess({GetProgramPath("larder-greeting")}, {},
                      {.environment = {{"LARDER_DIR", daemon.dir()}}});
  };
  const std::string first_output = run_example().output;
  EXPECT_THAT(first_output, testing::MatchesRegex("hello from [0-9]+, call 1\n"));
  EXPECT_EQ(run_example().output, GetValue("greeting:text") + ", call 2\n");
  EXPECT_THAT(first_output, testing::StartsWith(GetValue("greeting:text")));
}

TEST(CUpstreamTest, AFailedReadIsNotAMiss) {
  RedisProcess redis;
  redis.Run({"RPUSH", "list", "item"});
  const DaemonProcess daemon(
      {"--maxmemory=8mb", "--upstream-timeout=1m", "--upstream", redis.url()});
  larder_client* client = nullptr;
  ASSERT_EQ(larder_open(daemon.dir().c_str(), 0, kTestTimeout.count(), &client), LARDER_OK);
  std::array reads = {larder_read{"list", 4}, larder_read{"none", 4}};
  EXPECT_EQ(larder_get_many(client, reads.data(), reads.size()), LARDER_OK);
  EXPECT_EQ(reads[0].status, LARDER_WRONG_TYPE);
  EXPECT_EQ(reads[1].status, LARDER_NOT_FOUND);
  EXPECT_EQ(larder_scan(client, "", 0, CollectKey, nullptr), LARDER_UNSUPPORTED);

  redis.process().Kill();
  EXPECT_EQ(larder_get(client, "key", 3, nullptr, 0, nullptr), LARDER_UPSTREAM_FAILED);
  EXPECT_THAT(larder_last_error(), HasSubstr(redis.port()));
  EXPECT_EQ(larder_exists(client, "key", 3), LARDER_UPSTREAM_FAILED);
  larder_close(&client);
}

}  // namespace
}  // namespace larder::test
