// The benchmark's own cost per operation, which every store's results include.
#include "tests/bench/cases/cases.h"

namespace larder::bench {
namespace {

constexpr const char* kOverheadCaseName = "overhead";

// Returns the value of key 0 for every read, and copies it only into an empty buffer.
class NullConnection final : public Connection {
 public:
  bool Get(std::string_view /*key*/, std::string& value) override {
    if (value.empty()) value = ValueGenerator(Dataset().value_size).Generate(0);
    return true;
  }
  void GetMany(std::span<const std::string_view> keys, std::vector<Fetched>& results) override {
    for (std::size_t i = 0; i < keys.size(); ++i) results[i].hit = Get(keys[i], results[i].value);
  }
  void Set(std::string_view /*key*/, std::string_view /*value*/) override {}
  void SetMany(std::span<const Entry> /*entries*/) override {}
};

}  // namespace

void RunOverhead(Bench& bench) {
  if (!bench.options().is_selected(kOverheadCaseName, true)) return;
  WorkerPool pool =
      bench.StartWorkers({"none", [] { return std::make_unique<NullConnection>(); }},
                         {.pattern = {.key_count = 1}, .value_size = Dataset().value_size});
  const Clock::duration interval = bench.options().interval;
  std::vector<double> costs(bench.options().repeats);
  for (double& cost : costs) {
    const RunStats stats =
        pool.Run({MeasurementInterval::Kind::kThroughput, interval, interval / 8});
    cost = 1e9 * ToSeconds(interval) / static_cast<double>(stats.measured_operations);
  }
  Table& table =
      bench.report().AddTable("The benchmark's own cost", MetricDirection::kLowerIsBetter,
                              {{"ns_per_op", "each read", Unit::kNanoseconds}});
  table.compares_stores = false;
  table.rows.push_back({kOverheadCaseName, "none", {ComputeMedian(costs)}});
}

}  // namespace larder::bench
