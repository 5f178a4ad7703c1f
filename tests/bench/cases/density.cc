// How many entries a full cache holds.

#include <stdexcept>

#include "proto/text/format.h"
#include "tests/bench/cases/cases.h"

namespace larder::bench {
namespace {

constexpr std::uint64_t kDensityMemoryLimit = 64 * kMebibyte;

struct DensityCase {
  const char* name;
  std::size_t value_size;
  double min_ratio;
};

constexpr std::array<DensityCase, 5> kDensityCases = {{{"density/32B", 32, 1.3},
                                                       {"density/100B", 100, 1.3},
                                                       {"density/1000B", 1000, 0.95},
                                                       {"density/4KiB", 4096, 0.95},
                                                       {"density/16KiB", 16384, 0.95}}};

// Returns how many of the most recently written keys are readable. Throws on an incorrect value.
std::uint64_t CountReadable(const LoadedStore& loaded, std::size_t key_count,
                            std::size_t value_size) {
  constexpr std::size_t kRecentKeyCount = 100;
  const std::unique_ptr<Connection> connection = loaded.endpoint().connect();
  const ValueGenerator values(value_size);
  std::string value;
  std::uint64_t readable = 0;
  for (KeyId id = key_count - std::min(key_count, kRecentKeyCount); id < key_count; ++id) {
    if (!connection->Get(Key(id).view(), value)) continue;
    if (!values.CheckAllBytes(id, value)) {
      throw std::runtime_error(loaded.kind->name + " holds a wrong value");
    }
    ++readable;
  }
  return readable;
}

void MeasureDensity(Bench& bench, const DensityCase& density, Table& table) {
  // Writes 10% more than would fit at a lower overhead than any store's, so that all must evict.
  constexpr std::size_t kMinOverhead = 16;
  const std::uint64_t limit = bench.ScaleMemory(kDensityMemoryLimit);
  const std::size_t key_count = limit / (Key::kSize + density.value_size + kMinOverhead) * 11 / 10;
  const Dataset dataset{.key_count = key_count * bench.options().shrink,
                        .value_size = density.value_size,
                        .memory_limit = kDensityMemoryLimit};
  for (const LoadedStore& loaded : bench.Load(dataset)) {
    const Occupancy occupancy = loaded.store->GetOccupancy().value();
    if (occupancy.key_count >= key_count ||
        CountReadable(loaded, key_count, density.value_size) == 0) {
      throw std::runtime_error(
          FormatText("{} did not evict old keys at its memory limit", loaded.kind->name));
    }
    const double bytes_per_entry = static_cast<double>(limit + occupancy.uncounted_bytes) /
                                   static_cast<double>(occupancy.key_count);
    table.rows.push_back({density.name,
                          loaded.kind->name,
                          {static_cast<double>(limit) / bytes_per_entry, bytes_per_entry}});
  }
}

}  // namespace

void RunDensity(Bench& bench) {
  Table& table = bench.report().AddTable("Density", MetricDirection::kHigherIsBetter,
                                         {{"entries", "entries in 64 MiB", Unit::kCount},
                                          {"bytes_per_entry", "bytes each", Unit::kCount}});
  for (const DensityCase& density : kDensityCases) {
    if (bench.options().is_selected(density.name, true)) MeasureDensity(bench, density, table);
    bench.report().AddMinTarget(
        std::string(density.name) + " ÷ best peer", density.min_ratio,
        table.ComputeAdvantageOverBest(density.name, {"redis", "memcached"}));
  }
}

}  // namespace larder::bench
