// The cost of acquiring and releasing a view, which should not depend on size, and of a copy.
#include <array>
#include <stdexcept>

#include "tests/bench/cases/cases.h"
#include "tests/bench/stores/larder.h"

namespace larder::bench {
namespace {

struct ViewCase {
  const char* name;
  std::size_t bytes;
};
constexpr std::array<ViewCase, 2> kViewCases = {{{"view/1MiB", 1 << 20}, {"view/64MiB", 64 << 20}}};

void CheckEnds(std::string_view value, std::size_t bytes) {
  if (value.size() != bytes || value.front() != '<' || value.back() != '>') {
    throw std::runtime_error("a read returned an incorrect large value");
  }
}

template <typename Operation>
double MeasureNanosecondsPerCall(const Options& options, Operation operation) {
  operation();
  std::vector<double> costs(options.repeats);
  for (double& cost : costs) {
    const Clock::time_point start = Clock::now();
    int count = 0;
    for (; count == 0 || Clock::now() - start < options.interval; ++count) operation();
    cost = 1e9 * ToSeconds(Clock::now() - start) / count;
  }
  return ComputeMedian(costs);
}

void MeasureView(Bench& bench, const ViewCase& view_case, Table& table) {
  for (const LoadedStore& larder : bench.Load({.key_count = 1, .store_names = {kLarder}})) {
    PrintProgress(view_case.name);
    ChangeSetting(larder.store->GetAddress(), "maxmemory", "128mb");
    Client client = OpenClient(larder.store->GetAddress());
    std::string value = '<' + std::string(view_case.bytes - 2, 'v') + '>';
    ApplyAll(client, std::array{Write::Set("viewed", value)});
    const double view_ns = MeasureNanosecondsPerCall(bench.options(), [&] {
      CheckEnds(client.GetView("viewed").value_or(View()).bytes(), view_case.bytes);
    });
    const double copy_ns = MeasureNanosecondsPerCall(bench.options(), [&] {
      client.Get("viewed", value);
      CheckEnds(value, view_case.bytes);
    });
    table.rows.push_back({view_case.name, kLarder, {view_ns, copy_ns}});
  }
}

}  // namespace

void RunViews(Bench& bench) {
  Table& table = bench.report().AddTable(
      "Views of a large value", MetricDirection::kLowerIsBetter,
      {{"view_ns", "GetView", Unit::kNanoseconds}, {"copy_ns", "Get", Unit::kNanoseconds}});
  table.compares_stores = false;
  for (const ViewCase& view_case : kViewCases) {
    if (bench.options().is_selected(view_case.name, true)) MeasureView(bench, view_case, table);
  }
  const auto [small, large] = kViewCases;
  bench.report().AddMaxTarget(
      "view/64MiB over view/1MiB", 2,
      table.GetMetric(large.name, kLarder) / table.GetMetric(small.name, kLarder), Unit::kRatio);
}

}  // namespace larder::bench
