// Tests `larder replay` and `larder advise`, and compares a live daemon with a replay.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <larder/client.h>
#include <sys/mman.h>

#include <nlohmann/json.hpp>

#include "proto/ipc/segment_name.h"
#include "proto/segment/segment.h"
#include "tests/daemon/eviction/workloads.h"
#include "tests/support/daemon_process.h"
#include "tests/support/seed.h"

namespace larder::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

ProcessResult RunCli(std::vector<std::string> arguments, std::string_view input = {}) {
  arguments.insert(arguments.begin(), GetProgramPath("larder"));
  return RunProcess(arguments, input);
}

std::string FormatTrace(const Keys& trace) {
  std::string text;
  for (const std::uint64_t key : trace) text += std::to_string(key) + "\n";
  return text;
}

// Returns the miss ratios of each policy, in ascending order of cache size.
std::map<std::string, std::vector<double>> RunReplay(const Keys& trace,
                                                     std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {"replay", "-", "--json"});
  const ProcessResult process_result = RunCli(arguments, FormatTrace(trace));
  EXPECT_EQ(process_result.errors, "");
  std::map<std::string, std::vector<double>> miss_ratios;
  const json report = json::parse(process_result.output);
  for (const json& result : report.at("results")) {
    miss_ratios[result.at("policy")].push_back(result.at("miss_ratio"));
  }
  return miss_ratios;
}

// Sets the hash seed to Seed(), because it selects the keys that the estimator samples.
class SeededDaemon : public DaemonProcess {
 public:
  SeededDaemon(const std::string& maxmemory, const std::string& policy)
      : DaemonProcess({"--maxmemory", maxmemory, "--maxmemory-policy", policy}) {
    Kill();
    const UniqueFd segment(::shm_open(ComputeSegmentName(dir()).c_str(), O_RDWR, 0));
    const std::uint64_t seed = GetTestSeed();
    EXPECT_EQ(::pwrite(segment.get(), &seed, sizeof seed, offsetof(SegmentHeader, seed)),
              sizeof seed);
    Start();
    EXPECT_THAT(GetLog(), testing::Not(HasSubstr("cannot be trusted")));
  }
};

json GetAdvice(const DaemonProcess& daemon) {
  return json::parse(RunCli({"--dir", daemon.dir(), "advise", "--json"}).output);
}

// Reads `trace` through one client and writes misses through another. Returns the miss ratio. To
// lose no sample, it waits for the daemon to drain the sample ring after every kBatchSize reads.
double RunTrace(const DaemonProcess& daemon, const Keys& trace, const SetOptions& options = {}) {
  constexpr std::size_t kBatchSize = 32'000;
  const Client reader =
      Client::Open(daemon.dir(), {.timeout = kTestTimeout, .read_only = true}).value();
  Client writer = Client::Open(daemon.dir(), {.timeout = kTestTimeout}).value();
  const std::string value(100, 'v');
  std::string read_value;
  double miss_count = 0;
  json sample_count;
  for (std::size_t i = 0; i < trace.size(); ++i) {
    if (i % kBatchSize == 0) {
      const json before = sample_count;
      EXPECT_TRUE(WaitUntil([&] {
        sample_count = GetAdvice(daemon).at("estimate_sampled_reads");
        return sample_count != before;
      }));
    }
    if (reader.Get(std::to_string(trace[i]), read_value)) continue;
    ++miss_count;
    EXPECT_TRUE(writer.Set(std::to_string(trace[i]), value, options));
  }
  return miss_count / static_cast<double>(trace.size());
}

// Returns the advice after the daemon has processed all pending samples.
json WaitForStableAdvice(const DaemonProcess& daemon) {
  json advice;
  int unchanged_count = 0;
  EXPECT_TRUE(WaitUntil([&] {
    const json last = std::exchange(advice, GetAdvice(daemon));
    unchanged_count = advice == last ? unchanged_count + 1 : 0;
    return advice.at("enough_reads") && unchanged_count >= 10;
  })) << advice;
  return advice;
}

TEST(Replay, MissRatiosMatchTheTextbookExample) {
  const Keys trace = {7, 0, 1, 2, 0, 3, 0, 4, 2, 3, 0, 3, 2, 1, 2, 0, 1, 7, 0, 1};
  auto miss_ratios = RunReplay(trace, {"--entries", "3,100%", "--policy", "all"});
  EXPECT_DOUBLE_EQ(miss_ratios["exact-lru"].at(0), 12.0 / 20);
  EXPECT_DOUBLE_EQ(miss_ratios["belady"].at(0), 9.0 / 20);
  EXPECT_DOUBLE_EQ(miss_ratios["noeviction"].at(0), 11.0 / 20);
  EXPECT_EQ(miss_ratios.size(), 14);
  for (const auto& [policy, ratios] : miss_ratios)
    EXPECT_DOUBLE_EQ(ratios.at(1), 6.0 / 20) << policy;
}

TEST(Replay, IsDeterministicAndSampledLruApproximatesExactLru) {
  const Keys trace = GenerateRecencyTrace(3000, 60'000, GetTestSeed());
  for (const char* option : {"--entries", "--maxmemory"}) {
    auto miss_ratios = RunReplay(trace, {option, "25%"});
    EXPECT_EQ(miss_ratios, RunReplay(trace, {option, "25%"}));
    EXPECT_LT(miss_ratios["belady"].at(0), miss_ratios["allkeys-adaptive"].at(0));
    EXPECT_NEAR(miss_ratios["allkeys-lru"].at(0) / miss_ratios["exact-lru"].at(0), 1, 0.04);
  }
}

TEST(Replay, TableAndSvgChartEscapeTheFileName) {
  const TempDir dir;
  const std::string trace = dir.Write("<b>&\x1b.csv", "key,size\na,50000\nb,50000\na,50000\n");
  const ProcessResult process_result =
      RunCli({"replay", "--maxmemory", "1mb,64kb", trace, "--svg", dir.path() / "chart.svg"});
  EXPECT_EQ(process_result.status, 0) << process_result.errors;
  EXPECT_THAT(process_result.output, HasSubstr("\\x1b.csv\": 3 requests, 2 distinct keys"));
  EXPECT_THAT(process_result.output, testing::ContainsRegex("allkeys-lru +100.00% +66.67%\n"));
  EXPECT_THAT(dir.Read("chart.svg"), HasSubstr("&lt;b&gt;&amp;\\x1b.csv"));
  EXPECT_THAT(dir.Read("chart.svg"), HasSubstr(">allkeys-adaptive</text>"));
}

TEST(Replay, MonitorOutputIsReplayedAndSkippedCommandsAreListedOnStandardError) {
  const ProcessResult process_result = RunCli({"replay", "-", "--json"}, R"(OK
1700000000.000001 [0 127.0.0.1:50000] "GET" "a"
1700000000.000002 [0 127.0.0.1:50000] "SET" "a" "value"
1700000000.000003 [0 127.0.0.1:50000] "GET" "a"
)");
  EXPECT_EQ(process_result.errors, "larder: only reads count as requests; not replayed: 1 set\n");
  EXPECT_EQ(json::parse(process_result.output).at("results").at(0).at("miss_ratio"), 0.5);
}

TEST(Replay, RejectsInvalidInputWithCauseAndRemedy) {
  const TempDir dir;
  const std::string trace = dir.Write("trace", "a\nb\n");
  const std::map<std::vector<std::string>, std::string> cases = {
      {{"replay", dir.Write("bad", "a\nb x\n")}, "bad, line 2"},
      {{"replay", dir.path() / "absent"}, "No such file"},
      {{"replay", dir.path()}, "Is a directory"},
      {{"replay", trace, "--policy", "arc"}, "allkeys-adaptive"},
      {{"replay", trace, "--entries", "0"}, "--entries cannot be"},
      {{"replay", trace, "--maxmemory", "1000"}, "64mb"},
      {{"replay", trace, "--entries", "1", "--maxmemory", "1mb"}, "excludes"},
      {{"replay", trace, "--svg", trace}, "the trace itself"},
      {{"replay", trace, "--lfu-log-factor", "1", "--lfu-log-factor", "2"}, "--lfu-log-factor"},
      {{"replay", trace, "--what"}, "larder replay --help"}};
  for (const auto& [arguments, message] : cases) {
    const ProcessResult process_result = RunCli(arguments);
    EXPECT_EQ(process_result.status, 2) << message;
    EXPECT_THAT(process_result.errors, HasSubstr(message));
  }
  EXPECT_EQ(dir.Read("trace"), "a\nb\n");
  EXPECT_THAT(RunCli({"replay", "--help"}).output, HasSubstr("--key-column"));
}

class LiveDaemon : public testing::TestWithParam<const char*> {};

INSTANTIATE_TEST_SUITE_P(Policies, LiveDaemon, testing::Values("allkeys-lru", "allkeys-adaptive"));

TEST_P(LiveDaemon, MissRatioAndEstimatesMatchReplay) {
  const Keys trace = GenerateRecencyTrace(60'000, 400'000, GetTestSeed());
  const SeededDaemon daemon("4mb", GetParam());
  const double live_miss_ratio = RunTrace(daemon, trace);
  const json advice = WaitForStableAdvice(daemon);
  const std::vector<double> replay_miss_ratios =
      RunReplay(trace, {"--policy", GetParam(), "--maxmemory", "2mb,4mb,8mb,16mb"})[GetParam()];

  EXPECT_NEAR(live_miss_ratio / replay_miss_ratios.at(1), 1, 0.02);
  EXPECT_NEAR(advice.at("recent_hit_ratio"), 1 - live_miss_ratio, 0.01);
  EXPECT_NEAR(advice.at("estimated_hit_ratio_half"), 1 - replay_miss_ratios.at(0), 0.03);
  EXPECT_NEAR(advice.at("estimated_hit_ratio_double"), 1 - replay_miss_ratios.at(2), 0.03);
  EXPECT_NEAR(advice.at("estimated_hit_ratio_quadruple"), 1 - replay_miss_ratios.at(3), 0.03);
  EXPECT_GT(replay_miss_ratios.at(1) - replay_miss_ratios.at(2), 0.06);
  EXPECT_THAT(RunCli({"--dir", daemon.dir(), "advise"}).output,
              HasSubstr("More memory would help: 8 MiB"));
}

TEST(Advise, MissesOnExpiredOrUnwrittenKeysAreNotCapacityMisses) {
  const SeededDaemon daemon("1mb", "allkeys-lru");
  const Client reader = Client::Open(daemon.dir(), {.timeout = kTestTimeout}).value();
  std::string value;
  for (const std::uint64_t key : GenerateLoopTrace(10'000, 40'000))
    reader.Get("no" + std::to_string(key), value);
  // Waits after each round, so that the daemon observes its keys expire before the next.
  for (int round = 0; round < 2; ++round) {
    RunTrace(daemon, GenerateLoopTrace(12'000, 12'000), {.ttl = std::chrono::milliseconds(1)});
    WaitForStableAdvice(daemon);
  }
  const json advice = WaitForStableAdvice(daemon);
  EXPECT_LT(advice.at("estimated_hit_ratio_quadruple"), 0.03);
  EXPECT_THAT(advice.at("advice"), HasSubstr("would help little"));
}

TEST(Advise, ReportsTooFewReadsAfterStartAndAfterMaxmemoryChange) {
  const SeededDaemon daemon("1mb", "allkeys-lru");
  EXPECT_THAT(RunCli({"--dir", daemon.dir(), "advise"}).output, HasSubstr("Too few reads"));
  RunTrace(daemon, GenerateLoopTrace(5000, 100'000));
  EXPECT_LT(WaitForStableAdvice(daemon).at("estimated_hit_ratio_half"), 0.7);

  ASSERT_EQ(RunCli({"--dir", daemon.dir(), "config", "set", "maxmemory", "2mb"}).status, 0);
  EXPECT_TRUE(WaitUntil([&] {
    return RunCli({"--dir", daemon.dir(), "advise"}).output.starts_with("Too few reads");
  }));
}

}  // namespace
}  // namespace larder::test
