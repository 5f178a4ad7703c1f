// Connecting and reading one key, in a program that has just been started.

#include <algorithm>
#include <filesystem>
#include <print>
#include <stdexcept>

#include "tests/bench/cases/cases.h"
#include "tests/bench/stores/server.h"

namespace larder::bench {
namespace {

constexpr const char* kFirstGetCaseName = "open-and-get/1M";
constexpr KeyId kKey = 0;

void MeasureFirstGet(Bench& bench, Table& table) {
  const std::vector<LoadedStore>& stores = bench.Load({});
  PrintProgress(kFirstGetCaseName);
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<std::vector<double>> times(stores.size());
  for (int repeat = 0; repeat < 5 * bench.options().repeats; ++repeat) {
    for (std::size_t i = 0; i < stores.size(); ++i) {
      times[i].push_back(std::stod(GetCommandOutput(
          {self, kFirstGetFlag, stores[i].kind->name, stores[i].store->GetAddress()})));
    }
  }
  for (std::size_t i = 0; i < stores.size(); ++i) {
    table.rows.push_back({kFirstGetCaseName,
                          stores[i].kind->name,
                          {ComputeMedian(times[i]), std::ranges::max(times[i])}});
  }
}

}  // namespace

void PrintFirstGetTime(const StoreKind& kind, const std::string& address) {
  const Key key(kKey);
  std::string value;
  const Clock::time_point start = Clock::now();
  const std::unique_ptr<Connection> connection = kind.connect(address);
  const bool hit = connection->Get(key.view(), value);
  const std::chrono::nanoseconds elapsed = Clock::now() - start;
  if (!hit || !ValueGenerator(Dataset().value_size).CheckAllBytes(kKey, value)) {
    throw std::runtime_error("the first read from " + kind.name + " returned an incorrect result");
  }
  std::print("{}\n", elapsed.count());
}

void RunFirstGet(Bench& bench) {
  Table& table = bench.report().AddTable(
      "Open and first Get in a new process", MetricDirection::kLowerIsBetter,
      {{"p50_ns", "p50", Unit::kNanoseconds}, {"max_ns", "worst", Unit::kNanoseconds}});
  if (bench.options().is_selected(kFirstGetCaseName, true)) MeasureFirstGet(bench, table);
  bench.report().AddMaxTarget(kFirstGetCaseName, 1e6, table.GetMetric(kFirstGetCaseName, kLarder),
                              Unit::kNanoseconds);
}

}  // namespace larder::bench
