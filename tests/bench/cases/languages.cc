// The bindings: C compared with C++, and Python and Django with their common alternatives.
#include <larder/larder.h>

#include <nlohmann/json.hpp>
#include <stdexcept>

#include "proto/text/format.h"
#include "tests/bench/cases/cases.h"
#include "tests/bench/stores/larder.h"
#include "tests/support/temp_dir.h"

namespace larder::bench {
namespace {

constexpr bool kHasPython = sizeof LARDER_PYTHON > 1;
constexpr std::size_t kBindingKeyCount = 100'000;
constexpr const char* kCpp = "larder C++";
constexpr std::array kCCases = {"c/get", "c/set"};
constexpr std::array kPythonCases = {"python/get",       "python/set",        "python/set/paced",
                                     "python/view/1MiB", "python/view/64MiB", "django/get"};

// Returns nanoseconds per call. `call(id, key)` returns whether the result was correct.
template <typename Call>
[[gnu::noinline]] double TimeBatch(std::span<const Request> requests, const Call& call) {
  std::vector<Key> keys;
  keys.reserve(requests.size());
  for (const Request request : requests) keys.emplace_back(request.key);
  const Clock::time_point start = Clock::now();
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!call(requests[i].key, keys[i].view()))
      throw std::runtime_error("incorrect result for " + std::string(keys[i].view()));
  }
  return 1e9 * ToSeconds(Clock::now() - start) / static_cast<double>(keys.size());
}

// The expected difference is smaller than that between two processes, or than the cost of an
// adapter. So this thread calls both APIs directly, in many short alternating batches.
template <typename CCall, typename CppCall>
void MeasureInterleaved(Bench& bench, const std::string& name, Table& table, const CCall& c,
                        const CppCall& cpp) {
  constexpr std::size_t kCallsPerBatch = 10'000;
  const Trace trace = MakeTrace({.key_count = bench.ScaleKeys(kBindingKeyCount)});
  std::size_t batch_count = 0;
  const auto get_next_batch = [&] {
    return std::span(trace).subspan(
        batch_count++ % (trace.size() / kCallsPerBatch) * kCallsPerBatch, kCallsPerBatch);
  };
  std::vector<double> c_times;
  std::vector<double> cpp_times;
  const Clock::time_point end =
      Clock::now() + 4 * bench.options().repeats * bench.options().interval;
  do {
    c_times.push_back(TimeBatch(get_next_batch(), c));
    cpp_times.push_back(TimeBatch(get_next_batch(), cpp));
  } while (Clock::now() < end);
  table.rows.push_back({name, kLarder, {ComputeMedian(c_times)}});
  table.rows.push_back({name, kCpp, {ComputeMedian(cpp_times)}});
}

void RunCCase(Bench& bench, const std::string& name, Table& table) {
  const Dataset dataset{.key_count = kBindingKeyCount, .store_names = {kLarder}};
  for (const LoadedStore& store : bench.Load(dataset)) {
    PrintProgress(name);
    Client cpp = OpenClient(store.store->GetAddress());
    larder_client* c = nullptr;
    if (larder_open(store.store->GetAddress().c_str(), 0, 0, &c) != LARDER_OK)
      throw std::runtime_error(larder_last_error());
    const std::unique_ptr<larder_client*, decltype(&larder_close)> closer(&c, larder_close);
    ValueGenerator values(dataset.value_size);
    std::string buffer(dataset.value_size, 0);
    const auto c_get = [&](KeyId id, std::string_view key) {
      std::size_t size = 0;
      return larder_get(c, key.data(), key.size(), buffer.data(), buffer.size(), &size) ==
                 LARDER_OK &&
             values.CheckStamps(id, {buffer.data(), size});
    };
    const auto cpp_get = [&](KeyId id, std::string_view key) {
      return cpp.Get(key, buffer) && values.CheckStamps(id, buffer);
    };
    const auto c_set = [&](KeyId id, std::string_view key) {
      const std::string_view value = values.Generate(id);
      return larder_set(c, key.data(), key.size(), value.data(), value.size(), kTtl.count(), 0) ==
             LARDER_OK;
    };
    const auto cpp_set = [&](KeyId id, std::string_view key) {
      return cpp.Set(key, values.Generate(id), {.ttl = kTtl}).has_value();
    };
    name == "c/get" ? MeasureInterleaved(bench, name, table, c_get, cpp_get)
                    : MeasureInterleaved(bench, name, table, c_set, cpp_set);
  }
}

void RunPythonCases(Bench& bench, const std::vector<std::string>& cases, Table& table) {
  const std::vector<LoadedStore>& stores = bench.Load(
      {.key_count = 0, .memory_limit = 2048 * kMebibyte, .store_names = {kLarder, "redis"}});
  PrintProgress("Python and Django");
  const test::TempDir temp_dir("/dev/shm");
  const Options& options = bench.options();
  std::vector<std::string> command = {LARDER_PYTHON,
                                      LARDER_PYTHON_CASES,
                                      "--scratch=" + temp_dir.path().string(),
                                      FormatText("--keys={}", bench.ScaleKeys(kBindingKeyCount)),
                                      FormatText("--shrink={}", options.shrink),
                                      FormatText("--repeats={}", options.repeats),
                                      FormatText("--seconds={}", 2 * ToSeconds(options.interval))};
  for (const LoadedStore& store : stores) {
    command.push_back(FormatText("--{}={}", store.kind->name, store.store->GetAddress()));
  }
  command.insert(command.end(), cases.begin(), cases.end());

  test::ChildProcess python =
      test::ChildProcess::Spawn(command, {.environment = {{"PYTHONPATH", LARDER_PYTHON_PATH}}});
  while (!python.Wait(std::chrono::milliseconds(100))) ThrowIfInterrupted();
  if (python.Wait() != 0)
    throw std::runtime_error("the Python cases failed:\n" + python.GetErrors());
  for (const auto& row : nlohmann::json::parse(python.GetOutput())) {
    table.rows.push_back({row.at(0), row.at(1), {row.at(2).get<double>()}});
  }
}

void AddLanguageTargets(const Table& table, Report& report) {
  const auto add_target = [&](const std::string& name, const char* peer, const char* title,
                              double threshold) {
    report.AddMinTarget(name + " ÷ " + title, threshold, table.ComputeAdvantage(name, peer));
  };
  for (const std::string name : kCCases) {
    report.AddMaxTarget(name + ": time ÷ C++'s", 1.05, 1 / table.ComputeAdvantage(name, kCpp),
                        Unit::kRatio);
  }
  add_target("python/get", "redis", "redis-py", 75);
  add_target("python/get", "diskcache", "diskcache", 20);
  add_target("python/get", "lmdb", "py-lmdb", 2);
  add_target("python/set", "redis", "redis-py", 20);
  add_target("python/set/paced", "redis", "redis-py", 2.5);
  add_target("django/get", "locmem", "LocMemCache", 1.5);
  add_target("django/get", "redis", "RedisCache", 30);
  report.AddMaxTarget(
      "python/view/64MiB: time ÷ 1 MiB's", 2,
      table.GetMetric("python/view/64MiB", kLarder) / table.GetMetric("python/view/1MiB", kLarder),
      Unit::kRatio);
}

}  // namespace

void RunLanguages(Bench& bench) {
  Table& table = bench.report().AddTable("C, Python and Django", MetricDirection::kLowerIsBetter,
                                         {{"ns_per_op", "time a call", Unit::kNanoseconds}});
  for (const char* name : kCCases) {
    if (bench.options().is_selected(name, true)) RunCCase(bench, name, table);
  }
  std::vector<std::string> cases;
  for (const char* name : kPythonCases) {
    if (kHasPython && bench.options().is_selected(name, true)) cases.emplace_back(name);
  }
  if (!cases.empty()) RunPythonCases(bench, cases, table);
  AddLanguageTargets(table, bench.report());
}

}  // namespace larder::bench
