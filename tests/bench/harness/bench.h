#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/bench/harness/system.h"
#include "tests/bench/harness/worker_pool.h"
#include "tests/bench/harness/workload.h"
#include "tests/bench/report/report.h"
#include "tests/bench/stores/store.h"

namespace larder::bench {

struct Options {
  std::vector<StoreKind> stores;
  // Called once per case. `quick` is true if --quick includes the case.
  std::function<bool(const std::string& name, bool quick)> is_selected;
  int repeats = 0;
  Clock::duration interval{};  // The duration of one repeat.
  std::size_t shrink = 1;      // Divides key counts and memory limits.
};

// Stores to start, and the keys to write into them, numbered from zero.
struct Dataset {
  std::size_t key_count = 1'000'000;
  std::size_t value_size = 100;
  std::uint64_t memory_limit = 0;  // Zero is unlimited. A limit excludes stores that cannot evict.
  std::string policy = "allkeys-lru";
  bool one_core = false;                 // For servers and clients alike.
  std::vector<std::string> store_names;  // Store names. Empty means all.

  bool operator==(const Dataset&) const = default;
};

struct LoadedStore {
  const StoreKind* kind;
  std::unique_ptr<Store> store;

  Endpoint endpoint() const;
};

// What the cases share: the options, the running stores, the traces and the report.
class Bench {
 public:
  Bench(Options options, Report& report) : options_(std::move(options)), report_(report) {}

  const Options& options() const { return options_; }
  Report& report() { return report_; }

  // Apply --shrink. Load and StartWorkers call these themselves.
  std::size_t ScaleKeys(std::size_t key_count) const;
  std::uint64_t ScaleMemory(std::uint64_t bytes) const;

  // Stops the stores of the previous data set, unless it is the same one.
  const std::vector<LoadedStore>& Load(const Dataset& dataset);
  // Stops the stores, so that the next case cannot reuse their modified state.
  void Unload();

  WorkerPool StartWorkers(const Endpoint& endpoint, Workload workload);

 private:
  Options options_;
  Report& report_;
  std::map<AccessPattern, Trace> traces_;
  std::optional<Dataset> dataset_;
  std::optional<SingleCoreAffinity> one_core_;
  std::vector<LoadedStore> stores_;
};

// Prints the elapsed time and `activity` to standard error.
void PrintProgress(const std::string& activity);

double ComputeMedian(std::vector<double> samples);

}  // namespace larder::bench
