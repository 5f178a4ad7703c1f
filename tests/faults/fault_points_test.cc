// Kills the daemon at each of its fault points, while readers are suspended at each of theirs.
#include <gmock/gmock.h>

#include <fstream>
#include <future>
#include <set>

#include "tests/faults/harness/fault_test_daemon.h"
#include "tests/faults/harness/reference_model.h"
#include "tests/faults/harness/segment_probe.h"
#include "tests/faults/harness/suspended_readers.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;
using testing::AnyOf;
using testing::Each;

constexpr std::size_t kInlineBytes = 200;
constexpr std::size_t kBodyAndTailBytes = 21'000;
constexpr std::size_t kStagedBytes = 200'000;

// A cache with one target key, which suspended readers read while the daemon is killed.
struct ScenarioState {
  explicit ScenarioState(std::size_t size) : target_bytes(size) {}

  void SetTarget() { model.Set(target_key, target_bytes, {.ttl = 1h}); }

  // Skips the target's bucket, where moving these keys would raise the version as a side effect.
  void AddUnrelatedKeys(int count) {
    for (int i = 0; i < count; ++i) {
      const std::string key = "unrelated" + std::to_string(i);
      if (probe.GetHomeBucket(key) == probe.GetHomeBucket(target_key)) continue;
      unrelated_keys.Set(key, i % 10 == 0 ? 3000 : 40);
      if (i % 7 == 0) unrelated_keys.Delete(key);
    }
  }

  // Only the target key has a TTL, so no other key can be evicted.
  FaultTestDaemon daemon{"4mb", "volatile-lru"};
  Client client = daemon.Connect();
  SegmentProbe probe{daemon.segment_path()};
  ReferenceModel model{client};
  ReferenceModel unrelated_keys{client};
  // The first step of a resize moves this home.
  const std::string target_key =
      probe.FindKeyWithHome("subject", probe.view().geometry().table().first_bucket);
  const std::size_t target_bytes;
};

std::string MakeFillerKey(int number) { return "filler" + std::to_string(number); }

using Step = void (*)(ScenarioState&);

void SetUpDefault(ScenarioState& state) {
  state.SetTarget();
  state.AddUnrelatedKeys(100);
}

void SetUpSingleKey(ScenarioState& state) { state.SetTarget(); }

std::string MakeCollidingKey(const ScenarioState& state, unsigned number) {
  return state.probe.FindKeyWithHome("neighbour" + std::to_string(number),
                                     state.probe.GetHomeBucket(state.target_key));
}

void SetUpDisplaced(ScenarioState& state) {
  for (unsigned i = 0; i < kSlotsPerBucket; ++i) state.model.Set(MakeCollidingKey(state, i), 40);
  SetUpDefault(state);
}

constexpr int kFillersThatGrowTheIndex = 1000;

void SetUpGrownIndex(ScenarioState& state) {
  SetUpDefault(state);
  for (int i = 0; i < kFillersThatGrowTheIndex; ++i) state.model.Set(MakeFillerKey(i), 40);
  ASSERT_TRUE(WaitUntil([&] { return !state.probe.view().geometry().resizing(); }));
}

void OverwriteTarget(ScenarioState& state) { state.SetTarget(); }
void OverwriteInChunks(ScenarioState& state) { state.model.Set(state.target_key, kStagedBytes); }
void DeleteTarget(ScenarioState& state) { state.model.Delete(state.target_key); }
void InsertCollidingKey(ScenarioState& state) { state.model.Set(MakeCollidingKey(state, 0), 40); }
void DeleteCollidingKey(ScenarioState& state) { state.model.Delete(MakeCollidingKey(state, 0)); }

void GrowIndex(ScenarioState& state) {
  for (int i = 0; i < kFillersThatGrowTheIndex && !state.daemon.plan().fired(); ++i) {
    state.model.Set(MakeFillerKey(i), 40);
  }
}

void ShrinkIndex(ScenarioState& state) {
  for (int i = 0; i < kFillersThatGrowTheIndex; ++i) state.model.Delete(MakeFillerKey(i));
}

void PersistTarget(ScenarioState& state) {
  EXPECT_EQ(GetErrorCode(state.client.Persist(state.target_key)), ErrorCode::kOutcomeUnknown);
}

void ExpireTarget(ScenarioState& state) {
  state.model.AllowMiss(state.target_key);
  EXPECT_THAT(GetErrorCode(state.client.Expire(state.target_key, 1ms)),
              AnyOf(std::nullopt, ErrorCode::kOutcomeUnknown));
}

void EvictTarget(ScenarioState& state) {
  state.model.AllowMiss(state.target_key);
  for (int i = 0; i < 2; ++i) state.model.Set(MakeFillerKey(i), kMiB);
  // The daemon may be killed before it responds.
  RunProcess(
      {GetProgramPath("larder"), "--dir", state.daemon.dir(), "config", "set", "maxmemory", "1mb"});
  // The command may have repeated its call on the next daemon.
  EXPECT_TRUE(WaitUntil([&] { return state.daemon.plan().fired(); }));
  RunProcess({GetProgramPath("larder"), "--dir", state.daemon.dir(), "--timeout", "30s", "config",
              "set", "maxmemory", "4mb"});
}

void RaiseMaxmemory(ScenarioState& state) {
  RunProcess({GetProgramPath("larder"), "--dir", state.daemon.dir(), "config", "set", "maxmemory",
              "48mb"});
}

void FreePages(ScenarioState& state) {
  state.model.Set(MakeFillerKey(0), 2 * kMiB);
  state.model.Delete(state.target_key);
  state.model.Delete(MakeFillerKey(0));
}

enum class DaemonPhase { kServing, kStopping, kStartingAfterStop, kStartingAfterKill };

struct Scenario {
  std::string point;
  std::string operation;
  Step prepare;
  Step trigger;  // Null unless `phase` is kServing.
  int occurrence = 1;
  DaemonPhase phase = DaemonPhase::kServing;
};

std::vector<Scenario> GetKillScenarios() {
  using enum DaemonPhase;
  return {
      {"ring.taken", "overwrite", SetUpDefault, OverwriteTarget},
      {"set.written", "overwrite", SetUpDefault, OverwriteTarget},
      {"replace.stored", "overwrite", SetUpDefault, OverwriteTarget},
      {"replace.raised", "overwrite", SetUpDefault, OverwriteTarget},
      {"ring.applied", "overwrite", SetUpDefault, OverwriteTarget},
      {"stage.reserved", "large_write", SetUpDefault, OverwriteInChunks},
      {"stage.appended", "large_write", SetUpDefault, OverwriteInChunks, 3},
      {"replace.stored", "large_write", SetUpDefault, OverwriteInChunks},
      {"insert.stored", "insert", SetUpDefault, InsertCollidingKey},
      {"erase.stored", "delete", SetUpDefault, DeleteTarget},
      {"backfill.copied", "delete", SetUpDisplaced, DeleteCollidingKey},
      {"erase.stored", "backfill", SetUpDisplaced, DeleteCollidingKey, 2},
      {"deadline.stored", "persist", SetUpDefault, PersistTarget},
      {"expire.erased", "expiry", SetUpDefault, ExpireTarget},
      {"evict.erased", "eviction", SetUpDefault, EvictTarget},
      {"pages.punched", "trimming", SetUpDefault, FreePages},
      {"resize.copied", "first_step_up", SetUpDisplaced, GrowIndex},
      {"resize.published", "first_step_up", SetUpDisplaced, GrowIndex},
      {"resize.copied", "last_step_up", SetUpDisplaced, GrowIndex, 2},
      {"resize.published", "last_step_up", SetUpDisplaced, GrowIndex, 2},
      {"resize.copied", "step_down", SetUpGrownIndex, ShrinkIndex, 2},
      {"resize.published", "step_down", SetUpGrownIndex, ShrinkIndex},
      {"layout.copied", "growth", SetUpDefault, RaiseMaxmemory},
      {"layout.published", "growth", SetUpDefault, RaiseMaxmemory},
      {"history.moved", "saving", SetUpDefault, nullptr, 1, kStopping},
      {"history.moved", "restoring", SetUpDefault, nullptr, 1, kStartingAfterStop},
      {"recover.raised", "takeover", SetUpDefault, nullptr, 30, kStartingAfterKill},
      {"recover.checked", "takeover", SetUpDefault, nullptr, 30, kStartingAfterKill},
      {"recover.indexed", "takeover", SetUpDefault, nullptr, 1, kStartingAfterKill},
      {"pages.punched", "takeover", SetUpDefault, nullptr, 2, kStartingAfterKill},
      {"start.announcing", "takeover", SetUpDefault, nullptr, 1, kStartingAfterKill},
      {"relocate.copied", "draining", SetUpSingleKey, nullptr, 1, kStartingAfterKill},
      {"replace.stored", "draining", SetUpSingleKey, nullptr, 1, kStartingAfterKill},
      {"relocate.freed", "draining", SetUpSingleKey, nullptr, 1, kStartingAfterKill},
      {"relocate.freed", "half_drained", SetUpDefault, nullptr, 40, kStartingAfterKill},
  };
}

void PrintTo(const Scenario& scenario, std::ostream* out) { *out << scenario.point; }

class DaemonKilledAt : public testing::TestWithParam<std::tuple<Scenario, std::size_t>> {
 protected:
  // A write that the killed daemon never started blocks until the restart, so writes run async.
  std::future<void> TriggerFault() {
    if (scenario.phase == DaemonPhase::kStartingAfterStop) daemon.Stop();
    if (scenario.phase == DaemonPhase::kStartingAfterKill) daemon.Kill();
    daemon.plan().Arm(scenario.point, SIGKILL, scenario.occurrence);
    if (scenario.trigger != nullptr) {
      return std::async(std::launch::async, scenario.trigger, std::ref(state));
    }
    scenario.phase == DaemonPhase::kStopping ? daemon.process().Signal(SIGTERM) : daemon.Launch();
    return {};
  }

  const Scenario scenario = std::get<0>(GetParam());
  ScenarioState state{std::get<1>(GetParam())};
  FaultTestDaemon& daemon = state.daemon;
};

TEST_P(DaemonKilledAt, LosesNoWriteAndSuspendedReadersSeeValidValues) {
  scenario.prepare(state);
  const std::string before = DescribeKeyState(state.client, state.target_key);
  const std::uint64_t old_offset = state.probe.Find(state.target_key).value_offset();
  const std::string old_bytes = state.probe.ReadBytes(old_offset, kInlineBytes);
  SuspendedReaders resumed_after_kill(state.client, state.target_key);
  SuspendedReaders resumed_after_one_restart(state.client, state.target_key);
  SuspendedReaders resumed_after_two_restarts(state.client, state.target_key);

  std::future<void> writes = TriggerFault();
  ASSERT_EQ(daemon.process().Wait(), kKilledStatus) << "the point was never reached\n"
                                                    << daemon.GetLog();
  ASSERT_TRUE(daemon.plan().fired());
  EXPECT_EQ(state.unrelated_keys.FindMismatches(), "");
  const std::vector<std::string> results_without_daemon = resumed_after_kill.Resume();

  daemon.Start();
  if (writes.valid()) writes.get();
  EXPECT_EQ(state.model.FindMismatches() + state.unrelated_keys.FindMismatches(), "")
      << daemon.GetLog();
  const std::string after = DescribeKeyState(state.client, state.target_key);
  EXPECT_THAT(results_without_daemon, Each(AnyOf(before, after)));
  EXPECT_THAT(resumed_after_one_restart.Resume(), Each(AnyOf(before, after)));

  // A drain can move the target back to `old_offset`, so write different bytes. Once the entries on
  // that page are drained, the next daemon zeroes or reuses it.
  state.SetTarget();
  ASSERT_TRUE(WaitUntil([&] {
    if (daemon.GetStat("inherited_bytes") != 0) return false;
    daemon.Start();
    state.model.Set("new_entry", state.target_bytes);
    return state.probe.ReadBytes(old_offset, kInlineBytes) != old_bytes;
  }));
  EXPECT_THAT(resumed_after_two_restarts.Resume(),
              Each(AnyOf(before, DescribeKeyState(state.client, state.target_key))));
  EXPECT_EQ(state.model.FindMismatches() + state.unrelated_keys.FindMismatches(), "")
      << daemon.GetLog();
}

std::string GetValueLayoutName(std::size_t bytes) {
  return bytes == kInlineBytes ? "inline" : "body";
}

INSTANTIATE_TEST_SUITE_P(, DaemonKilledAt,
                         testing::Combine(testing::ValuesIn(GetKillScenarios()),
                                          testing::Values(kInlineBytes, kBodyAndTailBytes)),
                         [](const auto& info) {
                           const Scenario& scenario = std::get<0>(info.param);
                           std::string name = scenario.point + "_in_" + scenario.operation + "_" +
                                              GetValueLayoutName(std::get<1>(info.param));
                           std::ranges::replace(name, '.', '_');
                           return name;
                         });

// Another key's value is written at the offset that the suspended readers are about to copy.
class ReusedMemory : public testing::TestWithParam<std::size_t> {
 protected:
  void SetUp() override {
    state.SetTarget();
    before = DescribeKeyState(state.client, state.target_key);
    old_offset = state.probe.Find(state.target_key).value_offset();
  }

  // The new keys avoid the target's bucket, and have the same length as the target key.
  bool ReuseOldOffset() {
    for (unsigned i = 1; i < 20; ++i) {
      const std::string key =
          state.probe.FindKeyWithHome("reusing", state.probe.GetHomeBucket(state.target_key) + i);
      state.model.Set(key, state.target_bytes);
      if (state.probe.Find(key).value_offset() == old_offset) return true;
    }
    return false;
  }

  ScenarioState state{GetParam()};
  std::string before;
  std::uint64_t old_offset = 0;
};

TEST_P(ReusedMemory, IsDetectedAfterOverwrite) {
  SuspendedReaders readers(state.client, state.target_key);
  state.SetTarget();
  ASSERT_TRUE(ReuseOldOffset());
  EXPECT_THAT(readers.Resume(),
              Each(AnyOf(before, DescribeKeyState(state.client, state.target_key))));
}

TEST_P(ReusedMemory, IsDetectedAfterDelete) {
  SuspendedReaders readers(state.client, state.target_key);
  DeleteTarget(state);
  ASSERT_TRUE(ReuseOldOffset());
  EXPECT_THAT(readers.Resume(), Each(AnyOf(before, kMiss)));
}

TEST_P(ReusedMemory, IsDetectedIfDaemonIsKilledBeforeRaisingVersion) {
  SuspendedReaders readers(state.client, state.target_key);
  state.daemon.plan().Arm("erase.stored", SIGKILL);
  DeleteTarget(state);
  ASSERT_EQ(state.daemon.process().Wait(), kKilledStatus);
  state.daemon.Start();
  ASSERT_TRUE(ReuseOldOffset());
  EXPECT_THAT(readers.Resume(), Each(AnyOf(before, kMiss)));
}

TEST_P(ReusedMemory, IsDetectedIfNextDaemonIsAlsoKilledDuringTakeover) {
  SuspendedReaders readers(state.client, state.target_key);
  state.daemon.plan().Arm("erase.stored", SIGKILL);
  DeleteTarget(state);
  ASSERT_EQ(state.daemon.process().Wait(), kKilledStatus);
  state.daemon.plan().Arm("recover.indexed", SIGKILL);
  state.daemon.Launch();
  ASSERT_EQ(state.daemon.process().Wait(), kKilledStatus);
  state.daemon.Start();
  ASSERT_TRUE(ReuseOldOffset());
  EXPECT_THAT(readers.Resume(), Each(AnyOf(before, kMiss)));
}

INSTANTIATE_TEST_SUITE_P(, ReusedMemory, testing::Values(kInlineBytes, kBodyAndTailBytes),
                         [](const auto& info) { return GetValueLayoutName(info.param); });

TEST(SuspendedReader, FindsItsKeyAfterTheIndexGrewAndShrankBack) {
  ScenarioState state(kInlineBytes);
  const auto get_home_count = [&] { return state.probe.view().geometry().table().home_count; };
  state.SetTarget();
  const std::uint64_t initial_home_count = get_home_count();
  SuspendedReaders resumed_after_growth(state.client, state.target_key);
  SuspendedReaders resumed_after_shrink(state.client, state.target_key);
  SetUpGrownIndex(state);
  ASSERT_GT(get_home_count(), initial_home_count);
  const std::string current = DescribeKeyState(state.client, state.target_key);
  EXPECT_THAT(resumed_after_growth.Resume(), Each(AnyOf("version 1", current)));
  const std::uint64_t grown_home_count = get_home_count();
  ShrinkIndex(state);
  ASSERT_TRUE(WaitUntil([&] { return get_home_count() < grown_home_count; }));
  EXPECT_THAT(resumed_after_shrink.Resume(), Each(AnyOf("version 1", current)));
}

constexpr std::array<std::string_view, 2> kCreationPoints = {"start.header", "start.table"};

TEST(DaemonKilled, DuringSegmentCreationDoesNotBlockNextStart) {
  for (const std::string_view point : kCreationPoints) {
    SCOPED_TRACE(point);
    FaultTestDaemon daemon;
    Client client = daemon.Connect();
    daemon.Kill();
    std::filesystem::remove(daemon.segment_path());
    daemon.plan().Arm(point, SIGKILL);
    daemon.Launch();
    ASSERT_EQ(daemon.process().Wait(), kKilledStatus);
    daemon.Start();
    GetValueOrThrow(client.Set("key", "value"));
    EXPECT_EQ(ReadValue(daemon.Connect(), "key"), "value");
  }
}

TEST(DaemonKilled, DuringIncrementReportsUnknownOutcomeAndDoesNotRetry) {
  FaultTestDaemon daemon;
  Client client = daemon.Connect();
  std::int64_t count = 0;
  for (const auto& [point, applied] : {std::pair{"insert.stored", 1},
                                       {"ring.taken", 0},
                                       {"set.written", 0},
                                       {"replace.stored", 1},
                                       {"replace.raised", 1},
                                       {"ring.applied", 1}}) {
    SCOPED_TRACE(point);
    // Relocation passes some of the same points.
    ASSERT_TRUE(WaitUntil([&] { return daemon.GetStat("inherited_bytes") == 0; }));
    daemon.plan().Arm(point, SIGKILL);
    auto result = std::async(std::launch::async, [&] { return client.Increment("counter"); });
    ASSERT_EQ(daemon.process().Wait(), kKilledStatus);
    daemon.Start();
    EXPECT_EQ(GetErrorCode(result.get()), ErrorCode::kOutcomeUnknown);
    count += applied + 1;
    EXPECT_EQ(GetValueOrThrow(client.Increment("counter")), count);
  }
}

std::set<std::string> FindFaultPoints(const std::string& directory) {
  constexpr std::string_view kCall = "FaultPoint(\"";
  std::set<std::string> points;
  for (const auto& file :
       std::filesystem::recursive_directory_iterator(LARDER_SOURCE_DIR "/" + directory)) {
    std::ifstream source(file.path());
    for (std::string line; std::getline(source, line);) {
      if (const std::size_t call_position = line.find(kCall); call_position != std::string::npos) {
        const std::size_t name_position = call_position + kCall.size();
        points.insert(line.substr(name_position, line.find('"', name_position) - name_position));
      }
    }
  }
  return points;
}

TEST(FaultPoints, AllHaveAScenario) {
  std::set<std::string> covered(kCreationPoints.begin(), kCreationPoints.end());
  for (const Scenario& scenario : GetKillScenarios()) covered.insert(scenario.point);
  EXPECT_EQ(FindFaultPoints("daemon"), covered);
  EXPECT_EQ(FindFaultPoints("proto"),
            std::set<std::string>(kReadPoints.begin(), kReadPoints.end()));
}

}  // namespace
}  // namespace larder::test
