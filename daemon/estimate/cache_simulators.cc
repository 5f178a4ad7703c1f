#include "daemon/estimate/cache_simulators.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace larder {
namespace {

// The target entry count and the maximum mean entry size of the same-size model.
constexpr double kModelEntries = 2048;
constexpr double kModelEntryBytes = 160;
// Below this, the minimum index size would distort the model.
constexpr double kMinModelBytes = 192 * kKiB;
// A higher fraction would add measurable read latency, except for large values.
constexpr double kMaxKeyFraction = 1.0 / 32;
constexpr double kEntryBytesToSampleAll = 16 * kKiB;
// A model of fewer entries is dominated by which hot keys were sampled, so this overrides
// kMaxKeyFraction.
constexpr double kMinModelEntries = 512;
// The part of every store's limit that holds no entries, and so does not scale.
constexpr double kFixedBytes = Index::kOverflowBuckets * Index::kBytesPerBucket;

// Several times the largest model, which holds under 3 MiB.
constexpr std::uint64_t kModelHeapBytes = 16 * kMiB;

constexpr int kMaintenanceBatches = 4;

// The result points into `key`.
Key MakeModelKey(const Store& model, const std::uint32_t& key) {
  return model.MakeKey({reinterpret_cast<const char*>(&key), sizeof key});
}

}  // namespace

SimulationScale SimulationScale::Compute(std::uint64_t maxmemory, double entry_bytes) {
  const auto limit = static_cast<double>(maxmemory);
  const double entry_count = std::max(limit - kFixedBytes, 1.0) / entry_bytes;
  const double fraction = std::min({1.0, kModelEntries / entry_count,
                                    std::max({entry_bytes / kEntryBytesToSampleAll, kMaxKeyFraction,
                                              kMinModelEntries / entry_count})});
  // No model is larger than its cache, whose index would then be modelled too small.
  return {fraction, std::max(std::min(1.0, kModelEntryBytes / entry_bytes),
                             std::min(kMinModelBytes, limit) / (fraction * limit))};
}

bool SimulationScale::IsNear(const SimulationScale& other) const {
  const auto is_near = [](double a, double b) { return a < 2 * b && b < 2 * a; };
  return is_near(key_fraction, other.key_fraction) &&
         is_near(key_fraction * size_factor, other.key_fraction * other.size_factor);
}

std::uint32_t SimulationScale::threshold() const {
  return static_cast<std::uint32_t>(
      std::ceil(key_fraction * std::numeric_limits<std::uint32_t>::max()));
}

CacheSimulators::CacheSimulators(SimulationScale scale, std::int64_t now_ms) : scale_(scale) {
  for (auto& model : models_) {
    model = std::make_unique<Store>(SegmentFile::CreatePrivate(kModelHeapBytes, 1), now_ms, 1);
  }
}

CacheSimulators::MissCounts CacheSimulators::Simulate(std::span<const SampledAccess> accesses,
                                                      std::uint64_t maxmemory,
                                                      const EvictionSettings& eviction,
                                                      double entry_bytes, std::int64_t now_ms) {
  entry_bytes_ = entry_bytes;
  const double rounding = scaled_bytes_ > 0 ? stored_bytes_ / scaled_bytes_ : 1;
  const double factor = scale_.key_fraction * scale_.size_factor * rounding;
  for (std::size_t i = 0; i < models_.size(); ++i) {
    Store& model = *models_[i];
    model.SetTime(now_ms);
    const double scalable_bytes =
        std::max(static_cast<double>(maxmemory) * kSizeFactors[i] - kFixedBytes, 0.0);
    const auto limit = static_cast<std::uint64_t>(scalable_bytes * factor + kFixedBytes);
    // Reconfiguring clears the model's CandidatePool, so ignore small changes.
    if (model.eviction() != eviction ||
        std::max(limit, model.maxmemory()) - std::min(limit, model.maxmemory()) > limit / 256) {
      model.Configure(limit, eviction);
    }
    for (int batch = 0; batch < kMaintenanceBatches && model.Maintain(); ++batch) {
    }
  }
  MissCounts misses{};
  for (const SampledAccess& access : accesses) {
    access.is_read() ? SimulateRead(access, misses) : SimulateWrite(access);
  }
  return misses;
}

void CacheSimulators::SimulateRead(const SampledAccess& access, MissCounts& misses) {
  std::uint32_t hit_mask = 0;
  std::optional<EntryHeader> cached_header;
  for (std::size_t i = 0; i < models_.size(); ++i) {
    if (const auto entry = models_[i]->Get(MakeModelKey(*models_[i], access.key))) {
      hit_mask |= 1U << i;
      cached_header = entry->header;
    }
  }
  const bool hit_in_cache = access.kind == AccessKind::kHit;
  if (!hit_in_cache) GetRefill(access.key) = {access.key, hit_mask};
  for (std::size_t i = 0; i < models_.size(); ++i) {
    if ((hit_mask >> i & 1) != 0) continue;
    // A key that only the cache has was written before the models were made.
    if (cached_header || !hit_in_cache) ++misses[i];
    if (!hit_in_cache) continue;
    SetValue(*models_[i], access.key,
             cached_header ? cached_header->value_size() : ComputeValueSize(entry_bytes_),
             {.deadline = cached_header ? cached_header->deadline : kNoDeadline});
  }
}

void CacheSimulators::SimulateWrite(const SampledAccess& access) {
  using enum AccessKind;
  std::uint32_t skip_mask = 0;
  if (PendingWriteSkip& refill = GetRefill(access.key); refill.key == access.key) {
    skip_mask = std::exchange(refill.skip_mask, 0);
  }
  const std::size_t size =
      access.charge != 0
          ? ComputeValueSize(static_cast<double>(access.charge) + Index::GetBytesPerKey())
          : 0;
  for (std::size_t i = 0; i < models_.size(); ++i) {
    Store& model = *models_[i];
    if (access.kind == kDelete) {
      model.Delete(MakeModelKey(model, access.key));
    } else if (access.kind == kSetDeadline) {
      model.SetDeadline(MakeModelKey(model, access.key), access.deadline);
    } else if (access.kind == kDeleteAll) {
      for (ScanCursor sweep; !sweep.done();) model.DeleteBatch({""}, sweep);
    } else if ((skip_mask >> i & 1) == 0) {
      SetValue(model, access.key, size,
               {.keep_ttl = access.kind == kSetKeepingTtl, .deadline = access.deadline});
    }
  }
}

std::size_t CacheSimulators::ComputeValueSize(double entry_bytes) {
  constexpr std::size_t kKeyBytes = sizeof(std::uint32_t);
  // Half a unit keeps a size that fills its class exactly from spilling into the next.
  constexpr double kOverhead = EntryHeader::kShortBytes + kKeyBytes + Slot::kOffsetUnit / 2.0;
  const double scaled = entry_bytes * scale_.size_factor;
  const auto size = static_cast<std::size_t>(
      std::clamp(scaled - Index::GetBytesPerKey() - kOverhead, 0.0, double{kMiB}));
  scaled_bytes_ += scaled;
  stored_bytes_ +=
      static_cast<double>(ComputeEntryCharge(EntryAllocator::PlanHeader(kKeyBytes, size))) +
      Index::GetBytesPerKey();
  return size;
}

void CacheSimulators::SetValue(Store& model, std::uint32_t key, std::size_t size,
                               const WriteOptions& options) {
  if (zeroes_.size() < size) zeroes_.resize(size);
  model.Set(MakeModelKey(model, key), {zeroes_.data(), size}, options);
}

}  // namespace larder
