// A daemon is paused, stopped or killed, and the next one adopts its segment.
#include <gmock/gmock.h>

#include <future>
#include <iostream>

#include "tests/faults/harness/fault_test_daemon.h"
#include "tests/faults/harness/reference_model.h"
#include "tests/faults/harness/segment_probe.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;
using testing::HasSubstr;

std::string MakeNumberedKey(std::uint64_t number) {
  return "key:" + std::to_string(100'000'000'000 + number);
}

void WriteKeys(Client& client, std::uint64_t count, std::size_t size) {
  constexpr std::uint64_t kBatch = 64;
  std::array<std::string, kBatch> keys;
  std::array<std::string, kBatch> values;
  for (std::uint64_t first = 0; first < count; first += kBatch) {
    std::vector<Write> writes;
    for (std::uint64_t i = 0; i < std::min(kBatch, count - first); ++i) {
      keys[i] = MakeNumberedKey(first + i);
      values[i] = MakeValue(keys[i], 1, size);
      writes.push_back(Write::Set(keys[i], values[i]));
    }
    for (const auto& result : client.Apply(writes)) GetValueOrThrow(result);
  }
}

// Checks every `step`th key that WriteKeys wrote.
std::uint64_t CountIntactKeys(const Client& client, std::uint64_t count, std::uint64_t step = 1) {
  std::uint64_t intact = 0;
  for (std::uint64_t i = 0; i < count; i += step) {
    const std::string actual = DescribeKeyState(client, MakeNumberedKey(i));
    intact += actual == "version 1" ? 1 : 0;
    EXPECT_NE(actual, "wrong bytes") << MakeNumberedKey(i);
  }
  return intact;
}

TEST(Takeover, AdoptsTheSegmentInPlaceWithoutDoublingMemory) {
  constexpr std::uint64_t kKeys = 55'000;
  FaultTestDaemon daemon("64mb");
  Client client = daemon.Connect();
  WriteKeys(client, kKeys, 990);
  const SegmentProbe probe(daemon.segment_path());
  const std::uint64_t before = probe.GetResidentBytes();

  daemon.Kill();
  daemon.SetMaxmemory("200mb");
  std::atomic<bool> drained = false;
  auto peak = std::async(std::launch::async, [&] {
    std::uint64_t max_bytes = 0;
    for (; !drained; std::this_thread::sleep_for(100us))
      max_bytes = std::max(max_bytes, probe.GetResidentBytes());
    return max_bytes;
  });
  EXPECT_NO_THROW({
    daemon.Start();
    EXPECT_TRUE(WaitUntil([&] { return daemon.GetStat("inherited_bytes") == 0; }));
  });
  drained = true;

  EXPECT_LE(peak.get(), before + before / 10 + 8 * kMiB);
  EXPECT_EQ(CountIntactKeys(client, kKeys), kKeys);
  EXPECT_EQ(daemon.GetStat("maxmemory"), 200 * kMiB);
  // The file that was opened before the kill is still the live one.
  GetValueOrThrow(client.Set("new", "value"));
  EXPECT_NO_THROW(probe.Find("new"));
}

TEST(Takeover, WithALowerLimitEvictsDownToIt) {
  constexpr std::uint64_t kKeys = 12'000;
  FaultTestDaemon daemon("16mb", "allkeys-lru");
  Client client = daemon.Connect();
  WriteKeys(client, kKeys, 990);
  daemon.SetMaxmemory("4mb");
  daemon.Start();
  GetValueOrThrow(client.Set("new", "value"));
  EXPECT_TRUE(WaitUntil([&] { return daemon.GetStat("used_memory") <= 4 * kMiB; }));
  EXPECT_GT(CountIntactKeys(client, kKeys), 3000);
}

TEST(Takeover, WithLowerLimitAndNoEvictionKeepsEntriesAndRejectsWrites) {
  constexpr std::uint64_t kKeys = 12'000;
  FaultTestDaemon daemon("16mb");
  Client client = daemon.Connect();
  WriteKeys(client, kKeys, 990);
  daemon.SetMaxmemory("4mb");
  daemon.Start();
  EXPECT_EQ(GetErrorCode(client.Set("new", "value")), ErrorCode::kOutOfMemory);
  EXPECT_EQ(CountIntactKeys(client, kKeys), kKeys);
  EXPECT_TRUE(GetValueOrThrow(client.Delete(MakeNumberedKey(0))));
}

// With $LARDER_TAKEOVER_KEYS=1000000 this prints the measurement in docs/promises.md.
TEST(Takeover, AcceptsAWriteWithEveryEntryInPlace) {
  const std::uint64_t key_count = GetEnvironmentNumber("LARDER_TAKEOVER_KEYS", 50'000);
  FaultTestDaemon daemon(std::to_string(key_count * 200 + kMiB));
  daemon.options().program = GetProgramPath("larderd");
  Client client = daemon.Connect();
  WriteKeys(client, key_count, 100);
  daemon.Kill();
  const auto start = steady_clock::now();
  daemon.Launch();
  GetValueOrThrow(client.Set("first", "write"));
  std::cout << key_count << " entries: first write " << (steady_clock::now() - start) / 1ms
            << " ms after the daemon was started\n";
  EXPECT_EQ(CountIntactKeys(client, key_count), key_count);
}

TEST(Takeover, AfterACleanStopKeepsTheEvictionHistory) {
  constexpr std::uint64_t kKeys = 6000;
  constexpr std::uint64_t kHotEvery = 10;
  for (const char* policy : {"allkeys-lru", "allkeys-lfu"}) {
    SCOPED_TRACE(policy);
    FaultTestDaemon daemon("8mb", policy);
    Client client = daemon.Connect();
    WriteKeys(client, kKeys, 990);
    for (std::uint64_t i = 0; i < kKeys; ++i) {
      const std::string key = MakeNumberedKey(i);
      const bool hot = i % kHotEvery == 0;
      client.Apply(std::array{Write::SetIdleTime(key, hot ? 1s : 1h),
                              Write::SetFrequency(key, hot ? 200 : 5)});
    }
    daemon.SetMaxmemory("3mb");
    daemon.Restart();
    ASSERT_TRUE(WaitUntil([&] { return daemon.GetStat("used_memory") <= 3 * kMiB; }));
    // With no history, half of them would be gone.
    EXPECT_GE(CountIntactKeys(client, kKeys, kHotEvery), kKeys / kHotEvery * 95 / 100);
  }
}

TEST(Takeover, KeepsCompareAndSwapTokens) {
  FaultTestDaemon daemon;
  Client client = daemon.Connect();
  for (const std::size_t size : {20, 21'000, 200'000}) {
    SCOPED_TRACE(size);
    std::string value(size, 'v');
    GetValueOrThrow(client.Set("key", value));
    const CasToken stale = client.GetWithToken("key", value).value();
    GetValueOrThrow(client.Set("key", value));
    const CasToken current = client.GetWithToken("key", value).value();
    daemon.Restart();
    daemon.Kill();
    daemon.Start();
    ASSERT_TRUE(WaitUntil([&] { return daemon.GetStat("inherited_bytes") == 0; }));
    EXPECT_EQ(GetErrorCode(client.CompareAndSwap("key", "lost", stale)), ErrorCode::kConflict);
    EXPECT_EQ(GetErrorCode(client.CompareAndSwap("key", "won", current)), std::nullopt);
  }
}

TEST(Takeover, ReconnectsReadOnlyClients) {
  FaultTestDaemon daemon;
  GetValueOrThrow(daemon.Connect().Set("key", "value"));
  const Client reader = daemon.Connect({.read_only = true});
  daemon.Start();
  EXPECT_TRUE(WaitUntil([&] {
    EXPECT_EQ(ReadValue(reader, "key"), "value");
    return daemon.GetStat("keyspace_hits") > 0;
  }));
  EXPECT_EQ(daemon.GetStat("connected_clients"), 1);
}

TEST(DeadDaemon, LeavesReadsAndTtlsWorking) {
  FaultTestDaemon daemon;
  Client client = daemon.Connect();
  GetValueOrThrow(client.Set("lasting", "value", {.ttl = 1h}));
  GetValueOrThrow(client.Set("brief", "value", {.ttl = 200ms}));
  daemon.Kill();
  EXPECT_TRUE(WaitUntil([&] { return !client.Exists("brief"); }));
  EXPECT_EQ(ReadValue(client, "lasting"), "value");
  daemon.Start();
  EXPECT_FALSE(client.Exists("brief"));
  EXPECT_GT(client.Ttl("lasting"), 50min);
  EXPECT_LE(client.Ttl("lasting"), 1h - 199ms);
}

// Retries Open, which shares the 100 ms write timeout and can exceed it on a busy machine.
Client OpenShortTimeoutClient(const FaultTestDaemon& daemon) {
  Result<Client> client = tl::unexpected(Error{ErrorCode::kUnavailable});
  EXPECT_TRUE(
      WaitUntil([&] { return (client = Client::Open(daemon.dir(), {100ms})).has_value(); }));
  return GetValueOrThrow(std::move(client));
}

// A Client's writes are applied in order, so no earlier write can be applied after this one.
void WriteBarrierKey(Client& client) {
  EXPECT_TRUE(WaitUntil([&] { return client.Set("later", "value").has_value(); }));
}

TEST(DeadDaemon, WriteTimesOutAndNextDaemonDoesNotApplyIt) {
  FaultTestDaemon daemon;
  Client client = OpenShortTimeoutClient(daemon);
  daemon.Kill();
  const auto start = steady_clock::now();
  const Result<std::int64_t> result = client.Increment("counter");
  EXPECT_GE(steady_clock::now() - start, 100ms);
  ASSERT_EQ(GetErrorCode(result), ErrorCode::kUnavailable);
  EXPECT_THAT(result.error().message, HasSubstr("no daemon is serving"));
  daemon.Start();
  WriteBarrierKey(client);
  EXPECT_FALSE(client.Exists("counter"));
}

TEST(PausedDaemon, NeverAppliesAWriteThatWasReportedAsNotApplied) {
  FaultTestDaemon daemon;
  Client client = OpenShortTimeoutClient(daemon);
  daemon.Pause();
  // The last of these finds the ring full.
  for (const std::size_t size : {1, 200'000, 60'000, 60'000, 60'000}) {
    const Result<void> result = client.Set("key", std::string(size, 'v'));
    ASSERT_EQ(GetErrorCode(result), ErrorCode::kUnavailable);
    EXPECT_THAT(result.error().message, HasSubstr("did not respond within 100 ms"));
  }
  EXPECT_EQ(GetErrorCode(Client::Open(daemon.dir(), {100ms})), ErrorCode::kUnavailable);
  daemon.Resume();
  WriteBarrierKey(client);
  EXPECT_FALSE(client.Exists("key"));
}

TEST(PausedDaemon, DuringWriteReportsUnknownOutcomeAndAppliesItAtMostOnce) {
  for (const char* point : {"ring.taken", "set.written", "ring.applied"}) {
    SCOPED_TRACE(point);
    FaultTestDaemon daemon;
    Client client = OpenShortTimeoutClient(daemon);
    daemon.plan().Arm(point, SIGSTOP);
    std::optional<ErrorCode> code;
    // The client may withdraw the frame before a slow daemon wakes up.
    ASSERT_TRUE(WaitUntil([&] {
      code = GetErrorCode(client.Increment("counter"));
      return code != ErrorCode::kUnavailable || daemon.plan().fired();
    }));
    ASSERT_TRUE(WaitUntilStopped(daemon.process()));
    ASSERT_THAT(code, testing::AnyOf(ErrorCode::kOutcomeUnknown, ErrorCode::kUnavailable));
    EXPECT_EQ(GetErrorCode(client.Increment("counter", 100)), ErrorCode::kUnavailable);
    daemon.Resume();
    WriteBarrierKey(client);
    const std::optional<std::string> counter = ReadValue(client, "counter");
    EXPECT_TRUE(!counter || (counter == "1" && code == ErrorCode::kOutcomeUnknown)) << *counter;
  }
}

TEST(PausedDaemon, HalfwayThroughALargeWriteLeavesTheOldValue) {
  FaultTestDaemon daemon;
  GetValueOrThrow(daemon.Connect().Set("key", "old"));
  Client client = OpenShortTimeoutClient(daemon);
  daemon.plan().Arm("stage.appended", SIGSTOP, 2);
  ASSERT_TRUE(WaitUntil([&] {
    EXPECT_EQ(GetErrorCode(client.Set("key", std::string(4 * kMiB, 'v'))), ErrorCode::kUnavailable);
    return daemon.plan().fired();
  }));
  ASSERT_TRUE(WaitUntilStopped(daemon.process()));
  daemon.Resume();
  WriteBarrierKey(client);
  EXPECT_EQ(ReadValue(client, "key"), "old");
  EXPECT_LT(daemon.GetStat("used_memory"), kMiB);
}

TEST(WallClock, StepsDoNotAffectTtls) {
  FaultTestDaemon daemon;
  Client client = daemon.Connect();
  const auto step_clocks = [&](std::chrono::seconds offset) {
    daemon.plan().StepWallClock(offset.count());
    FaultPlan::GetForProcess().StepWallClock(offset.count());
  };
  GetValueOrThrow(client.Set("lasting", "value", {.ttl = 1h}));
  // The offsets sum to zero.
  for (const std::chrono::seconds offset : {48h, -96h, 48h}) {
    GetValueOrThrow(client.Set("brief", "value", {.ttl = 50ms}));
    const auto before = std::chrono::system_clock::now();
    step_clocks(offset);
    EXPECT_LT(std::chrono::abs(std::chrono::system_clock::now() - before - offset), 1h);
    EXPECT_TRUE(WaitUntil([&] { return !client.Exists("brief"); }));
    // The daemon also evaluates TTLs, before and after a restart.
    EXPECT_EQ(GetErrorCode(client.Persist("brief")), ErrorCode::kNotFound);
    daemon.Start();
    EXPECT_EQ(GetErrorCode(client.Set("lasting", "", {.only_if = OnlyIf::kAbsent})),
              ErrorCode::kExists);
    EXPECT_GT(client.Ttl("lasting"), 50min);
    EXPECT_LE(client.Ttl("lasting"), 1h);
  }
}

}  // namespace
}  // namespace larder::test
