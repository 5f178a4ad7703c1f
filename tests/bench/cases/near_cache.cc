// Larder in front of Redis: hit cost, throughput at 99% hits, and write propagation latency.
#include <algorithm>
#include <set>
#include <stdexcept>
#include <thread>

#include "tests/bench/cases/cases.h"
#include "tests/bench/harness/driver.h"
#include "tests/bench/stores/larder.h"
#include "tests/support/daemon_process.h"

namespace larder::bench {
namespace {

constexpr const char* kZipfHits = "near/get/100k/zipf";
constexpr const char* kUniformHits = "near/get/100k/uniform";
constexpr const char* kMostlyHits = "near/get/100k/zipf/99%";
constexpr const char* kPropagation = "near/spread";
constexpr const char* kLocal = "local";
constexpr std::size_t kMirroredKeyCount = 100'000;
constexpr std::size_t kMirroredValueSize = 100;
constexpr std::size_t kBatch = 256;
constexpr std::size_t kReadsPerMiss = 100;
constexpr std::size_t kPropagationSamples = 1000;

// Redis and a plain Larder with the same keys, and two daemons in front of that Redis.
struct NearCacheTopology {
  NearCacheTopology(const LoadedStore& plain, const LoadedStore& upstream, std::size_t key_count)
      : keys(key_count),
        flags({"--maxmemory=64mb", "--maxmemory-policy=allkeys-lru", "--upstream",
               upstream.store->GetAddress()}),
        daemon(flags, {.program = plain.kind->program}),
        other_daemon(flags, {.program = plain.kind->program}),
        local(plain.endpoint().connect()),
        redis(upstream.endpoint().connect()),
        near(plain.kind->connect(daemon.dir())),
        other(plain.kind->connect(other_daemon.dir())) {
    std::vector<Key> batch(kBatch);
    std::vector<std::string_view> views(kBatch);
    std::vector<Fetched> results(kBatch);
    for (std::size_t first = 0; first < keys; first += kBatch) {
      for (std::size_t i = 0; i < kBatch; ++i) {
        batch[i].Assign((first + i) % keys);
        views[i] = batch[i].view();
      }
      near->GetMany(views, results);
    }
  }

  double GetStat(const std::string& name) const { return GetDaemonStats(daemon.dir()).at(name); }

  std::size_t keys;
  std::vector<std::string> flags;
  test::DaemonProcess daemon;
  test::DaemonProcess other_daemon;
  std::unique_ptr<Connection> local;
  std::unique_ptr<Connection> redis;
  std::unique_ptr<Connection> near;
  std::unique_ptr<Connection> other;
};

double MeasureRate(Driver& driver, Clock::duration length) {
  driver.CountUntil(Clock::now() + length / 4);
  return static_cast<double>(driver.CountUntil(Clock::now() + length)) / ToSeconds(length);
}

void MeasureHits(const Options& options, NearCacheTopology& topology, const char* name,
                 Distribution distribution, Table& table) {
  const Workload workload{.pattern = {topology.keys, distribution},
                          .value_size = kMirroredValueSize};
  const Trace trace = MakeTrace(workload.pattern);
  Driver near(*topology.near, workload, trace);
  Driver local(*topology.local, workload, trace);
  std::vector<double> near_rates;
  std::vector<double> local_rates;
  for (int repeat = 0; repeat < 3 * options.repeats; ++repeat) {
    near_rates.push_back(MeasureRate(near, options.interval));
    local_rates.push_back(MeasureRate(local, options.interval));
  }
  table.rows.push_back({name, kLarder, {ComputeMedian(near_rates), kNotMeasured}});
  table.rows.push_back({name, kLocal, {ComputeMedian(local_rates), kNotMeasured}});
}

// Rewrites enough keys upstream that one pass over `trace` misses once per kReadsPerMiss reads.
void InvalidateKeys(NearCacheTopology& topology, const Trace& trace) {
  std::set<KeyId> key_ids;
  for (const Request request : trace) {
    if (key_ids.size() < trace.size() / kReadsPerMiss) key_ids.insert(KeyId{request.key});
  }
  const double expected =
      topology.GetStat("upstream_invalidations") + static_cast<double>(key_ids.size());
  ValueGenerator values(kMirroredValueSize);
  for (const KeyId id : key_ids) topology.redis->Set(Key(id).view(), values.Generate(id));
  if (!test::WaitUntil([&] { return topology.GetStat("upstream_invalidations") >= expected; })) {
    throw std::runtime_error("timed out waiting for upstream invalidations");
  }
}

double MeasureOnePassRate(Connection& connection, const Trace& trace) {
  const ValueGenerator values(kMirroredValueSize);
  std::string value;
  const Clock::time_point start = Clock::now();
  for (const Request request : trace) {
    if (!connection.Get(Key(request.key).view(), value) ||
        !values.CheckStamps(request.key, value)) {
      throw std::runtime_error("the near cache returned an incorrect result");
    }
  }
  return static_cast<double>(trace.size()) / ToSeconds(Clock::now() - start);
}

void MeasureMostlyHits(const Options& options, NearCacheTopology& topology, Table& table) {
  const Workload workload{.pattern = {topology.keys, Distribution::kZipf},
                          .value_size = kMirroredValueSize};
  const Trace trace = MakeTrace(workload.pattern);
  Driver direct(*topology.redis, workload, trace);
  std::vector<double> near_rates;
  std::vector<double> direct_rates;
  const double fetches_before = topology.GetStat("upstream_fetches");
  for (int repeat = 0; repeat < options.repeats; ++repeat) {
    InvalidateKeys(topology, trace);
    near_rates.push_back(MeasureOnePassRate(*topology.near, trace));
    direct_rates.push_back(MeasureRate(direct, 2 * options.interval));
  }
  const double misses = (topology.GetStat("upstream_fetches") - fetches_before) / options.repeats;
  const double hit_percent = 100 - 100 * misses / static_cast<double>(trace.size());
  table.rows.push_back({kMostlyHits, kLarder, {ComputeMedian(near_rates), hit_percent}});
  table.rows.push_back({kMostlyHits, "redis", {ComputeMedian(direct_rates), kNotMeasured}});
}

// Measures from the start of a write on one daemon until a read on the other returns the value.
void MeasurePropagation(const Options& options, NearCacheTopology& topology, Table& table) {
  constexpr std::string_view kKey = "spread";
  Histogram latencies;
  std::string actual;
  for (std::size_t i = 0; i < options.repeats * kPropagationSamples / options.shrink + 1; ++i) {
    const std::string value = std::to_string(i);
    const Clock::time_point start = Clock::now();
    topology.other->Set(kKey, value);
    while (!topology.near->Get(kKey, actual) || actual != value) {
      if (Clock::now() - start > test::kTestTimeout)
        throw std::runtime_error("write propagation timed out");
      std::this_thread::yield();
    }
    latencies.Add(std::chrono::nanoseconds(Clock::now() - start).count());
  }
  table.rows.push_back(
      {kPropagation, kLarder, {latencies.GetQuantile(0.5), latencies.GetQuantile(0.99)}});
}

}  // namespace

void RunNearCache(Bench& bench) {
  Report& report = bench.report();
  Table& reads = report.AddTable("In front of Redis", MetricDirection::kHigherIsBetter,
                                 {{"ops_per_second", "operations a second", Unit::kCount},
                                  {"hit_percent", "hits", Unit::kPercent}});
  Table& propagation = report.AddTable(
      "From a write on one daemon to a read on another", MetricDirection::kLowerIsBetter,
      {{"p50_ns", "p50", Unit::kNanoseconds}, {"p99_ns", "p99", Unit::kNanoseconds}});
  reads.compares_stores = propagation.compares_stores = false;

  const Options& options = bench.options();
  std::optional<NearCacheTopology> topology;
  const auto prepare_if_selected = [&](const char* name) {
    if (!options.is_selected(name, true)) return false;
    const std::vector<LoadedStore>& stores = bench.Load({.key_count = kMirroredKeyCount,
                                                         .value_size = kMirroredValueSize,
                                                         .store_names = {kLarder, "redis"}});
    if (stores.size() != 2) return false;
    PrintProgress(name);
    if (!topology) topology.emplace(stores[0], stores[1], bench.ScaleKeys(kMirroredKeyCount));
    return true;
  };
  if (prepare_if_selected(kZipfHits))
    MeasureHits(options, *topology, kZipfHits, Distribution::kZipf, reads);
  if (prepare_if_selected(kUniformHits))
    MeasureHits(options, *topology, kUniformHits, Distribution::kUniform, reads);
  if (prepare_if_selected(kMostlyHits)) MeasureMostlyHits(options, *topology, reads);
  if (prepare_if_selected(kPropagation)) MeasurePropagation(options, *topology, propagation);

  for (const std::string name : {kZipfHits, kUniformHits}) {
    report.AddMaxTarget(name + ": cost ÷ a local hit's", 1.1,
                        1 / reads.ComputeAdvantage(name, kLocal), Unit::kRatio);
  }
  report.AddMinTarget(std::string(kMostlyHits) + " ÷ Redis", 20,
                      reads.ComputeAdvantage(kMostlyHits, "redis"));
  report.AddMaxTarget(std::string(kPropagation) + ": p99", 2e6,
                      propagation.GetMetric(kPropagation, kLarder, 1), Unit::kNanoseconds);
}

}  // namespace larder::bench
