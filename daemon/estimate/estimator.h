#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "daemon/clients/client_registry.h"
#include "daemon/engine/engine.h"
#include "daemon/estimate/cache_simulators.h"
#include "daemon/stats/stats.h"

namespace larder {

// Estimates the hit ratio at half, twice and four times maxmemory. Its thread collects the sampled
// accesses in one short critical section, and simulates them with the store unlocked.
class Estimator {
 public:
  // Adds the reads that direct clients have reported. It is called with the store locked.
  using SampleSource = std::move_only_function<void(SampleBatch&)>;

  Estimator(Engine& engine, const ClientRegistry& clients, SampleSource collect_samples);

  // `stats` already has the cache's hits and misses.
  void AppendStats(Stats& stats);

 private:
  struct LookupCounts {
    static LookupCounts FromStats(const Stats& stats);

    double hits = 0;
    double misses = 0;
  };
  // The decaying inputs of the estimate. Reset when maxmemory or the policy changes.
  struct Window {
    LookupCounts baseline;   // The cache's totals minus the counts in the window.
    LookupCounts simulated;  // The cache's totals at the last simulated batch.
    double sampled_reads = 0;
    double keys_per_sample = 1;
    std::array<double, CacheSimulators::kSizeFactors.size()> misses{};  // Scaled up to all keys.
  };

  void Run(const std::stop_token& stop);
  // Returns the number of accesses collected.
  std::size_t ProcessSamples();
  void Rescale(SimulationScale scale);
  SampleBatch TakeBatch(Store& store);
  LookupCounts CountLookups();
  void DecayWindow(std::int64_t now_ms);

  Engine& engine_;
  const ClientRegistry& clients_;
  SampleSource collect_samples_;
  std::uint64_t maxmemory_ = 0;
  EvictionSettings eviction_;
  double entry_bytes_;
  SimulationScale scale_;
  std::optional<CacheSimulators> simulators_;  // Created for the first nonempty batch.
  std::int64_t last_decay_ms_ = 0;

  std::mutex mutex_;  // Guards the next two. Never held with the store locked.
  std::condition_variable_any stop_requested_;
  Window window_;
  std::jthread thread_;
};

}  // namespace larder
