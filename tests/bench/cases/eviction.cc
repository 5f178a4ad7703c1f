// What the adaptive policy saves in misses, and what it costs in speed.
#include <algorithm>
#include <cmath>

#include "tests/bench/cases/cases.h"
#include "tests/daemon/eviction/scenarios.h"

namespace larder::bench {
namespace {

constexpr const char* kLru = "allkeys-lru";
constexpr const char* kLfu = "allkeys-lfu";
constexpr const char* kAdaptive = "allkeys-adaptive";
constexpr std::size_t kValueSize = 100;
constexpr std::uint64_t kScenarioMemory = 4 * kMebibyte;

struct SpeedCase {
  const char* name;
  Workload workload;
  double min_ratio;  // Zero for none.
};

constexpr std::size_t kEvictionKeyCount = 600'000;

// Operations a second, in a full cache that has had this policy from the start.
double MeasureSpeed(Bench& bench, const SpeedCase& speed, const char* policy) {
  const Clock::duration interval = bench.options().interval;
  double rate = kNotMeasured;
  for (const LoadedStore& loaded : bench.Load({.key_count = kEvictionKeyCount,
                                               .memory_limit = 64 * kMebibyte,
                                               .policy = policy,
                                               .store_names = {kLarder}})) {
    WorkerPool pool = bench.StartWorkers(loaded.endpoint(), speed.workload);
    pool.WarmUp(interval);
    std::vector<double> rates(bench.options().repeats);
    for (double& sample : rates) {
      const RunStats stats = pool.Run({MeasurementInterval::Kind::kThroughput, interval, interval});
      sample = static_cast<double>(stats.measured_operations) / ToSeconds(interval);
    }
    rate = ComputeMedian(rates);
  }
  bench.Unload();
  return rate;
}

void CompareSpeeds(Bench& bench) {
  // Nearly every write to one of 10M keys inserts, and so evicts.
  constexpr AccessPattern kNewKeys{.key_count = 10'000'000, .write_percent = 100};
  const std::array<SpeedCase, 3> cases = {
      {{"adaptive/set32/evicting", {kNewKeys, kValueSize, ExpectedResult::kEither, 1, 32}, 0.7},
       {"adaptive/set/evicting", {kNewKeys, kValueSize, ExpectedResult::kEither}, 0.7},
       {"adaptive/get/zipf",
        {{kEvictionKeyCount, Distribution::kZipf}, kValueSize, ExpectedResult::kEither},
        0}}};
  Table& table = bench.report().AddTable("Speed by policy", MetricDirection::kHigherIsBetter,
                                         {{"adaptive_ops_per_second", kAdaptive, Unit::kCount},
                                          {"lru_ops_per_second", kLru, Unit::kCount}});
  table.compares_stores = false;
  for (const SpeedCase& speed : cases) {
    if (!bench.options().is_selected(speed.name, false)) continue;
    const double adaptive = MeasureSpeed(bench, speed, kAdaptive);
    const double lru = MeasureSpeed(bench, speed, kLru);
    if (std::isnan(lru)) continue;
    table.rows.push_back({speed.name, kLarder, {adaptive, lru}});
    if (speed.min_ratio == 0) continue;
    bench.report().AddMinTarget(std::string(speed.name) + " ÷ the same under LRU", speed.min_ratio,
                                adaptive / lru);
  }
}

// Reads a few keys at a time, and writes those that were missing.
double ReplayTrace(Connection& connection, std::span<const Request> trace) {
  constexpr std::size_t kBatch = 32;
  const std::string value(kValueSize, 'v');
  std::vector<Fetched> results(kBatch);
  std::size_t misses = 0;
  const std::size_t requests = trace.size() / kBatch * kBatch;
  for (std::size_t offset = 0; offset < requests; offset += kBatch) {
    std::vector<Key> keys;
    std::vector<std::string_view> views;
    keys.reserve(kBatch);
    for (const Request request : trace.subspan(offset, kBatch)) {
      views.push_back(keys.emplace_back(KeyId{request.key}).view());
    }
    connection.GetMany(views, results);
    std::vector<Entry> missing;
    for (std::size_t i = 0; i < kBatch; ++i) {
      if (!results[i].hit) missing.push_back({views[i], value});
    }
    if (!missing.empty()) connection.SetMany(missing);
    misses += missing.size();
  }
  return 100 * static_cast<double>(misses) / static_cast<double>(requests);
}

void CompareMisses(Bench& bench) {
  constexpr const char* kName = "misses/200k/zipf";
  if (!bench.options().is_selected(kName, false)) return;
  Table& table = bench.report().AddTable("Misses in 8 MiB", MetricDirection::kLowerIsBetter,
                                         {{"miss_percent", "misses", Unit::kPercent}});
  table.compares_stores = false;
  const Trace trace = MakeTrace({bench.ScaleKeys(200'000), Distribution::kZipf});
  const std::span requests =
      std::span(trace).first(std::min(trace.size(), bench.ScaleKeys(1'000'000)));
  for (const std::string policy : {kAdaptive, kLru, kLfu}) {
    Dataset dataset{
        .key_count = 1, .memory_limit = 8 * kMebibyte, .policy = policy, .store_names = {kLarder}};
    if (policy != kAdaptive) dataset.store_names = {kLarder, "redis"};
    for (const LoadedStore& loaded : bench.Load(dataset)) {
      table.rows.push_back({std::string(kName) + "/" + policy,
                            loaded.kind->name,
                            {ReplayTrace(*loaded.endpoint().connect(), requests)}});
    }
  }
  bench.Unload();
}

// Runs `operations` one at a time, and returns the percentage of the reads that missed.
double RunOperations(Connection& connection, const test::Operations& operations) {
  using enum test::Operation::Kind;
  std::string value;
  double read_count = 0;
  double miss_count = 0;
  for (const auto& [kind, key_id, value_size] : operations) {
    const Key key(key_id);
    if (kind != kWrite) {
      ++read_count;
      if (connection.Get(key.view(), value)) continue;
      ++miss_count;
    }
    if (kind != kRead) connection.Set(key.view(), value.assign(value_size, 'v'));
  }
  return 100 * miss_count / read_count;
}

double MeasureMissPercent(Bench& bench, const test::Phases& phases, const char* policy) {
  double miss_percent = kNotMeasured;
  for (const LoadedStore& loaded : bench.Load({.key_count = 1,
                                               .memory_limit = kScenarioMemory,
                                               .policy = policy,
                                               .store_names = {kLarder}})) {
    const std::unique_ptr<Connection> connection = loaded.endpoint().connect();
    RunOperations(*connection, phases.warm_up);
    miss_percent = RunOperations(*connection, phases.measured);
  }
  bench.Unload();
  return miss_percent;
}

void CompareScenarios(Bench& bench) {
  Table& table = bench.report().AddTable("Misses on workloads that favour LRU",
                                         MetricDirection::kLowerIsBetter,
                                         {{"adaptive_miss_percent", kAdaptive, Unit::kPercent},
                                          {"lru_miss_percent", kLru, Unit::kPercent}});
  table.compares_stores = false;
  for (const test::Scenario& scenario : test::GetScenarios()) {
    const std::string name = "misses/lru/" + std::string(scenario.name);
    if (!bench.options().is_selected(name, false)) continue;
    const test::Phases phases = scenario.generate_phases(bench.ScaleMemory(kScenarioMemory), 1);
    const double adaptive = MeasureMissPercent(bench, phases, kAdaptive);
    const double lru = MeasureMissPercent(bench, phases, kLru);
    if (std::isnan(lru)) continue;
    table.rows.push_back({name, kLarder, {adaptive, lru}});
    bench.report().AddMaxTarget(name + " ÷ the same under LRU", test::kMaxMissFactor,
                                adaptive / lru, Unit::kRatio);
  }
}

}  // namespace

void RunEviction(Bench& bench) {
  CompareSpeeds(bench);
  CompareMisses(bench);
  CompareScenarios(bench);
}

}  // namespace larder::bench
