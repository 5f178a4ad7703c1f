#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "daemon/store/sample_log.h"
#include "daemon/store/store.h"

namespace larder {

// The factors that reduce a cache to a few thousand small entries.
struct SimulationScale {
  // `entry_bytes` is the mean charge of an entry, including its slot.
  static SimulationScale Compute(std::uint64_t maxmemory, double entry_bytes);
  bool IsNear(const SimulationScale& other) const;
  std::uint32_t threshold() const;

  double key_fraction = 0;  // The fraction of keys that is sampled.
  double size_factor = 0;   // The factor on each entry's size.
};

// Simulates a cache at four sizes. Each model is a Store with the cache's policy, and receives only
// the sampled keys, with zero-filled values of scaled size.
//
// Assumes that the application writes a key after a miss: a model that hits where the cache missed
// skips the next write, and one that misses where the cache hit inserts the key itself.
class CacheSimulators {
 public:
  static constexpr std::array kSizeFactors = {0.5, 1.0, 2.0, 4.0};
  static constexpr std::size_t kSameSizeIndex = 1;
  using MissCounts = std::array<std::uint64_t, kSizeFactors.size()>;

  // Throws std::runtime_error if the models cannot be allocated.
  CacheSimulators(SimulationScale scale, std::int64_t now_ms);

  // Applies `accesses` to each model of a cache with these settings, and returns the miss counts.
  MissCounts Simulate(std::span<const SampledAccess> accesses, std::uint64_t maxmemory,
                      const EvictionSettings& eviction, double entry_bytes, std::int64_t now_ms);

 private:
  struct PendingWriteSkip {
    std::uint32_t key = 0;
    std::uint32_t skip_mask = 0;  // A bit for each model.
  };

  void SimulateRead(const SampledAccess& access, MissCounts& misses);
  void SimulateWrite(const SampledAccess& access);
  std::size_t ComputeValueSize(double entry_bytes);
  void SetValue(Store& model, std::uint32_t key, std::size_t size, const WriteOptions& options);
  PendingWriteSkip& GetRefill(std::uint32_t key) { return refills_[key % refills_.size()]; }

  const SimulationScale scale_;
  std::array<std::unique_ptr<Store>, kSizeFactors.size()> models_;
  std::array<PendingWriteSkip, 1024> refills_;
  std::string zeroes_;
  double entry_bytes_ = 0;
  // Of all entries written, as scaled and as stored. Size classes make them differ.
  double scaled_bytes_ = 0;
  double stored_bytes_ = 0;
};

}  // namespace larder
