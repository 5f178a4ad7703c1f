// Reads, writes and mixes, back to back.
#include <algorithm>
#include <cmath>

#include "tests/bench/cases/cases.h"

namespace larder::bench {
namespace {

constexpr bool kQuick = true;
constexpr bool kFull = false;
constexpr Distribution kUniform = Distribution::kUniform;
constexpr Distribution kZipf = Distribution::kZipf;
constexpr KeyId kNeverWritten = 1 << 30;

struct ThroughputCase {
  std::string name;
  bool quick;
  // If `pattern.key_count` is 0, it covers all keys of the data set.
  Workload workload;
};

struct CaseGroup {
  Dataset dataset;
  std::vector<ThroughputCase> cases;
};

Workload MakeMix(int write_percent, Distribution distribution, std::size_t processes = 1) {
  return {.pattern = {.distribution = distribution, .write_percent = write_percent},
          .process_count = processes};
}
Workload MakeGets(Distribution distribution, std::size_t processes = 1) {
  return MakeMix(0, distribution, processes);
}
Workload MakeSets(std::size_t processes = 1) { return MakeMix(100, kUniform, processes); }
Workload MakeMisses() {
  return {.pattern = {.first_key = kNeverWritten}, .expected = ExpectedResult::kMisses};
}
Workload MakeBatched(Workload workload) {
  workload.batch_size = 32;
  return workload;
}
Workload SetKeyCount(std::size_t key_count, Workload workload) {
  workload.pattern.key_count = key_count;
  return workload;
}

// A name gives the operation, the keys and their distribution, then whatever differs from one
// process, 100-byte values, allkeys-lru and no memory limit.
std::vector<CaseGroup> GetCaseGroups() {
  return {
      {{.key_count = 10'000},
       {{"get/10k/uniform", kQuick, MakeGets(kUniform)},
        {"get/10k/zipf", kQuick, MakeGets(kZipf)},
        {"get/10k/zipf/2p", kFull, MakeGets(kZipf, 2)},
        {"get/hot-key", kQuick, SetKeyCount(1, MakeGets(kUniform))},
        {"get/hot-key/2p", kQuick, SetKeyCount(1, MakeGets(kUniform, 2))},
        {"miss/10k/uniform", kFull, MakeMisses()},
        {"set/10k/uniform", kFull, MakeSets()}}},
      {{.key_count = 10'000, .policy = "allkeys-lfu"},
       {{"get/10k/zipf/lfu", kQuick, MakeGets(kZipf)},
        {"get/10k/zipf/lfu/2p", kQuick, MakeGets(kZipf, 2)}}},
      {{.key_count = 10'000, .one_core = true},
       {{"get/10k/zipf/one-core", kFull, MakeGets(kZipf)},
        {"set/10k/uniform/one-core", kQuick, MakeSets()}}},
      {{.key_count = 100'000, .value_size = 32},
       {{"get/100k/uniform/32B", kFull, MakeGets(kUniform)},
        {"set/100k/uniform/32B", kFull, MakeSets()}}},
      {{.key_count = 10'000, .value_size = 4096},
       {{"get/10k/uniform/4KiB", kFull, MakeGets(kUniform)},
        {"set/10k/uniform/4KiB", kFull, MakeSets()}}},
      {{.key_count = 100, .value_size = kMebibyte},
       {{"get/100/uniform/1MiB", kFull, MakeGets(kUniform)},
        {"set/100/uniform/1MiB", kFull, MakeSets()}}},
      // Nearly every write to one of 10M keys inserts, and so evicts.
      {{.key_count = 600'000, .memory_limit = 64 * kMebibyte},
       {{"set/10M/uniform/evicting", kFull, SetKeyCount(10'000'000, MakeSets())},
        {"set32/10M/uniform/evicting", kQuick, SetKeyCount(10'000'000, MakeBatched(MakeSets()))}}},
      {{.memory_limit = 64 * kMebibyte},
       {{"mix50/1M/zipf/evicting/2p", kFull, MakeMix(50, kZipf, 2)}}},
      {{.key_count = 10'000'000, .store_names = {kLarder, "boost", "lmdb", "redis"}},
       {{"get/10M/uniform", kFull, MakeGets(kUniform)}, {"get/10M/zipf", kFull, MakeGets(kZipf)}}},
      {{},
       {{"get/1M/uniform", kQuick, MakeGets(kUniform)},
        {"get/1M/uniform/2p", kQuick, MakeGets(kUniform, 2)},
        {"get/1M/zipf", kQuick, MakeGets(kZipf)},
        {"get/1M/zipf/2p", kFull, MakeGets(kZipf, 2)},
        {"get/1M/zipf/16p", kFull, MakeGets(kZipf, 16)},
        {"miss/1M/uniform", kFull, MakeMisses()},
        {"get32/1M/uniform", kQuick, MakeBatched(MakeGets(kUniform))},
        {"get32/1M/zipf", kFull, MakeBatched(MakeGets(kZipf))},
        {"set/1M/uniform", kQuick, MakeSets()},
        {"set/1M/uniform/2p", kFull, MakeSets(2)},
        {"set/1M/uniform/16p", kQuick, MakeSets(16)},
        {"set32/1M/uniform", kQuick, MakeBatched(MakeSets())},
        {"mix95/1M/zipf", kFull, MakeMix(5, kZipf)},
        {"mix95/1M/zipf/2p", kQuick, MakeMix(5, kZipf, 2)},
        {"mix95/1M/zipf/16p", kFull, MakeMix(5, kZipf, 16)},
        {"mix50/1M/zipf", kFull, MakeMix(50, kZipf)},
        {"mix50/1M/zipf/2p", kFull, MakeMix(50, kZipf, 2)}}},
  };
}

// One case on one store.
class BenchmarkRun {
 public:
  BenchmarkRun(Bench& bench, std::string name, const Endpoint& endpoint, const Workload& workload)
      : name_(std::move(name)),
        store_(endpoint.store),
        interval_(bench.options().interval),
        pool_(bench.StartWorkers(endpoint, workload)) {
    pool_.WarmUp(interval_ / 2);
  }

  void MeasureOnce() {
    // The timed calls come first, so that they also refill the processor's caches.
    latencies_.Merge(
        pool_.Run({MeasurementInterval::Kind::kLatency, interval_ / 4, interval_ / 4}).latencies);
    const RunStats stats =
        pool_.Run({MeasurementInterval::Kind::kThroughput, interval_, interval_ / 8});
    rates_.push_back(static_cast<double>(stats.measured_operations) / ToSeconds(interval_));
    cpu_.push_back(1e9 * ToSeconds(stats.client_cpu + stats.server_cpu) /
                   static_cast<double>(std::max<std::uint64_t>(stats.operations, 1)));
    reads_ += static_cast<double>(stats.reads);
    misses_ += static_cast<double>(stats.misses);
  }

  Row MakeRow() const {
    const auto [slowest, fastest] = std::ranges::minmax(rates_);
    const double rate = ComputeMedian(rates_);
    return {name_,
            store_,
            {rate, 100 * (fastest - slowest) / rate, latencies_.GetQuantile(0.5),
             latencies_.GetQuantile(0.99), latencies_.GetQuantile(0.999), ComputeMedian(cpu_),
             100 * (reads_ - misses_) / reads_}};
  }

 private:
  std::string name_;
  std::string store_;
  Clock::duration interval_;
  WorkerPool pool_;
  std::vector<double> rates_;
  std::vector<double> cpu_;
  Histogram latencies_;
  double reads_ = 0;
  double misses_ = 0;
};

// Interleaves all cases and stores in each repeat, so that noise affects them equally.
void RunGroup(Bench& bench, const CaseGroup& group, Table& table) {
  std::vector<BenchmarkRun> runs;
  for (auto [name, quick, workload] : group.cases) {
    if (!bench.options().is_selected(name, quick)) continue;
    if (workload.pattern.key_count == 0) workload.pattern.key_count = group.dataset.key_count;
    if (group.dataset.memory_limit != 0) workload.expected = ExpectedResult::kEither;
    workload.value_size = group.dataset.value_size;
    const std::vector<LoadedStore>& stores = bench.Load(group.dataset);
    PrintProgress("warming up " + name);
    for (const LoadedStore& store : stores) {
      runs.emplace_back(bench, name, store.endpoint(), workload);
    }
  }
  if (runs.empty()) return;
  PrintProgress("measuring");
  for (int repeat = 0; repeat < bench.options().repeats; ++repeat) {
    for (BenchmarkRun& run : runs) run.MeasureOnce();
  }
  for (const BenchmarkRun& run : runs) table.rows.push_back(run.MakeRow());
}

void AddSingleReadTargets(const Table& table, Report& report) {
  const std::array names = {"get/10k/uniform", "get/10k/zipf", "get/1M/uniform", "get/1M/zipf"};
  double product = 1;
  for (const std::string name : names) {
    // No server comes near the libraries here, so the best peer is one of these two.
    const double ratio = table.ComputeAdvantageOverBest(name, {"boost", "lmdb"});
    report.AddMinTarget(name + " ÷ faster of Boost and LMDB", 1.5, ratio);
    product *= ratio;
  }
  report.AddMinTarget("geometric mean of those four", 2, std::pow(product, 1.0 / names.size()));
}

void AddThroughputTargets(const Table& table, Report& report) {
  const auto add_redis_target = [&](const std::string& name, double threshold) {
    report.AddMinTarget(name + " ÷ Redis", threshold, table.ComputeAdvantage(name, "redis"));
  };
  const auto add_best_peer_target = [&](const std::string& name, double threshold) {
    report.AddMinTarget(name + " ÷ best peer", threshold,
                        table.ComputeAdvantageOverBest(name, {"boost", "lmdb"}));
  };
  const auto add_relative_target = [&](const std::string& name, const std::string& base,
                                       double threshold) {
    report.AddMinTarget(name + " ÷ " + base, threshold,
                        table.GetMetric(name, kLarder) / table.GetMetric(base, kLarder));
  };

  AddSingleReadTargets(table, report);
  add_redis_target("get/1M/uniform", 50);
  report.AddMinTarget("get/1M/uniform ÷ Boost", 1,
                      table.ComputeAdvantage("get/1M/uniform", "boost"));
  add_redis_target("get/10k/zipf", 100);
  add_redis_target("get/1M/zipf", 100);
  for (const std::string name :
       {"get/1M/uniform", "get/1M/zipf", "get/10k/zipf", "get/hot-key", "get/10k/zipf/lfu"}) {
    add_relative_target(name + "/2p", name, 1.8);
    add_best_peer_target(name + "/2p", 3.5);
  }
  for (const std::string keys : {"/1M/uniform", "/1M/zipf"}) {
    add_relative_target("get32" + keys, "get" + keys, 2);
    add_redis_target("get32" + keys, 20);
  }
  add_redis_target("set/1M/uniform", 20);
  add_redis_target("set/10k/uniform/one-core", 2);
  add_redis_target("set/1M/uniform/16p", 2);
  add_redis_target("set32/1M/uniform", 8);
  add_redis_target("set32/10M/uniform/evicting", 5);
  add_best_peer_target("mix95/1M/zipf/2p", 2);
}

}  // namespace

void RunThroughput(Bench& bench) {
  Table& table = bench.report().AddTable("Throughput", MetricDirection::kHigherIsBetter,
                                         {{"ops_per_second", "operations a second", Unit::kCount},
                                          {"spread_percent", "spread", Unit::kPercent},
                                          {"p50_ns", "p50", Unit::kNanoseconds},
                                          {"p99_ns", "p99", Unit::kNanoseconds},
                                          {"p999_ns", "p99.9", Unit::kNanoseconds},
                                          {"cpu_ns_per_op", "CPU each", Unit::kNanoseconds},
                                          {"hit_percent", "hits", Unit::kPercent}});
  for (const CaseGroup& group : GetCaseGroups()) RunGroup(bench, group, table);
  AddThroughputTargets(table, bench.report());
}

}  // namespace larder::bench
