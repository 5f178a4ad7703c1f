#include "tests/bench/harness/bench.h"

#include <algorithm>
#include <print>
#include <stdexcept>

#include "proto/text/format.h"
#include "tests/bench/harness/data.h"

namespace larder::bench {
namespace {

constexpr std::size_t kMinKeyCount = 4;
constexpr std::uint64_t kMinMemory = 4 * kMebibyte;

// Large enough that no store evicts, including per-entry overhead and index growth.
std::uint64_t ComputeNoEvictionMemory(std::size_t key_count, std::size_t value_size) {
  constexpr std::size_t kOverhead = 200;
  return 16 * kMebibyte + (key_count + kMinKeyCount) * (2 * value_size + kOverhead);
}

bool IncludesStore(const Dataset& dataset, const StoreKind& kind) {
  return (dataset.memory_limit == 0 || kind.evicts()) &&
         (dataset.store_names.empty() || std::ranges::count(dataset.store_names, kind.name) > 0);
}

void FillStore(Connection& connection, std::size_t count, std::size_t value_size) {
  // Small, because Redis charges its clients' buffers to the memory limit.
  constexpr std::size_t kBatchBytes = 32 << 10;
  const std::size_t batch_size = std::clamp<std::size_t>(kBatchBytes / value_size, 1, 256);
  std::vector<Key> keys(batch_size);
  std::vector<ValueGenerator> values(batch_size, ValueGenerator(value_size));
  std::vector<Entry> entries;
  for (KeyId id = 0; id < count;) {
    entries.clear();
    for (std::size_t i = 0; i < batch_size && id < count; ++i, ++id) {
      keys[i].Assign(id);
      entries.push_back({keys[i].view(), values[i].Generate(id)});
    }
    connection.SetMany(entries);
  }
}

// Fills all stores in parallel, with one process per store.
void FillStores(const std::vector<LoadedStore>& stores, std::size_t count, std::size_t value_size) {
  std::vector<test::ChildProcess> loaders;
  loaders.reserve(stores.size());
  for (const LoadedStore& store : stores) {
    loaders.push_back(test::ChildProcess::Fork([&] {
      FillStore(*store.endpoint().connect(), count, value_size);
      return 0;
    }));
  }
  for (std::size_t i = 0; i < stores.size(); ++i) {
    while (!loaders[i].Wait(std::chrono::milliseconds(100))) ThrowIfInterrupted();
    if (const int status = loaders[i].Wait().value(); status != 0) {
      throw std::runtime_error(FormatText("loading {} exited with status {}: {}",
                                          stores[i].kind->name, status, loaders[i].GetErrors()));
    }
  }
}

}  // namespace

Endpoint LoadedStore::endpoint() const {
  return {.store = kind->name,
          .connect = [connect = kind->connect,
                      address = store->GetAddress()] { return connect(address); },
          .server_pid = store->GetServerPid()};
}

std::size_t Bench::ScaleKeys(std::size_t key_count) const {
  return std::max(key_count / options_.shrink, std::min(key_count, kMinKeyCount));
}

std::uint64_t Bench::ScaleMemory(std::uint64_t bytes) const {
  return std::max(bytes / options_.shrink, kMinMemory);
}

const std::vector<LoadedStore>& Bench::Load(const Dataset& dataset) {
  if (dataset_ == dataset) return stores_;
  Unload();
  if (dataset.one_core) one_core_.emplace();
  const std::size_t key_count = ScaleKeys(dataset.key_count);
  PrintProgress(FormatText("loading {} values of {} bytes", key_count, dataset.value_size));
  const StoreSettings settings{
      .memory = dataset.memory_limit != 0 ? ScaleMemory(dataset.memory_limit)
                                          : ComputeNoEvictionMemory(key_count, dataset.value_size),
      .value_size = dataset.value_size,
      .policy = dataset.policy};
  for (const StoreKind& kind : options_.stores) {
    if (IncludesStore(dataset, kind))
      stores_.push_back({&kind, kind.start(kind.program, settings)});
  }
  FillStores(stores_, key_count, dataset.value_size);
  dataset_ = dataset;
  return stores_;
}

void Bench::Unload() {
  stores_.clear();
  traces_.clear();
  one_core_.reset();
  dataset_.reset();
}

WorkerPool Bench::StartWorkers(const Endpoint& endpoint, Workload workload) {
  workload.pattern.key_count = ScaleKeys(workload.pattern.key_count);
  Trace& trace = traces_[workload.pattern];
  if (trace.empty()) trace = MakeTrace(workload.pattern);
  return {endpoint, workload, trace};
}

void PrintProgress(const std::string& activity) {
  static const Clock::time_point start = Clock::now();
  ThrowIfInterrupted();
  std::print(stderr, "{:5.1f} s  {}\n", ToSeconds(Clock::now() - start), activity);
}

double ComputeMedian(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

}  // namespace larder::bench
