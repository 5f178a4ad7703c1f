#include "daemon/estimate/estimator.h"

#include <pthread.h>

#include <algorithm>
#include <cmath>

#include "daemon/log/log.h"
#include "proto/base/clock.h"

namespace larder {
namespace {

constexpr std::chrono::nanoseconds kMaxStepInterval = std::chrono::milliseconds(100);
constexpr std::chrono::nanoseconds kMinStepInterval = std::chrono::milliseconds(10);
constexpr std::chrono::seconds kFailureRetryDelay(600);
// Far below a sample ring's size, so that a burst loses no samples.
constexpr std::int64_t kAccessesPerStep = SampleRing::kSize / 16;
// Limits the thread to 1/20 of a core. Unused CPU time accumulates for up to kBurstWindowNs.
constexpr std::int64_t kWallTimePerCpuTime = 20;
constexpr std::int64_t kBurstWindowNs = 10 * kNsPerSecond;

// Used while the cache is empty.
constexpr double kDefaultEntryBytes = 150;

constexpr std::int64_t kDecayIntervalMs = 10'000;
constexpr double kDecaysPerHalfLife = 60;

// The number of sampled misses at which the same-size model has half weight in the calibration.
constexpr double kCalibrationWeight = 50;

}  // namespace

Estimator::LookupCounts Estimator::LookupCounts::FromStats(const Stats& stats) {
  return {static_cast<double>(GetStatValue(stats, "keyspace_hits")),
          static_cast<double>(GetStatValue(stats, "keyspace_misses"))};
}

Estimator::Estimator(Engine& engine, const ClientRegistry& clients, SampleSource collect_samples)
    : engine_(engine),
      clients_(clients),
      collect_samples_(std::move(collect_samples)),
      entry_bytes_(kDefaultEntryBytes) {
  // So that sampling starts with the first client.
  ProcessSamples();
  thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

void Estimator::Run(const std::stop_token& stop) {
  ::pthread_setname_np(::pthread_self(), "estimator");
  std::chrono::nanoseconds pause = kMinStepInterval;
  std::int64_t throttled_until_ns = 0;  // When CPU use is within the limit again.
  std::unique_lock lock(mutex_);
  while (!stop_requested_.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); })) {
    lock.unlock();
    const std::int64_t start_ns = ReadClockNs(CLOCK_THREAD_CPUTIME_ID);
    try {
      const auto accesses =
          std::max(static_cast<std::int64_t>(ProcessSamples()), kAccessesPerStep / 2);
      pause = std::clamp(pause * kAccessesPerStep / accesses, kMinStepInterval, kMaxStepInterval);
    } catch (const std::runtime_error& error) {
      LogWarning("cannot estimate the hit ratio at other sizes: {}", error.what());
      pause = kFailureRetryDelay;
    }
    const std::int64_t now_ns = ReadClockNs();
    throttled_until_ns = std::max(throttled_until_ns, now_ns - kBurstWindowNs) +
                         kWallTimePerCpuTime * (ReadClockNs(CLOCK_THREAD_CPUTIME_ID) - start_ns);
    pause = std::max(pause, std::chrono::nanoseconds(throttled_until_ns - now_ns));
    lock.lock();
  }
}

std::size_t Estimator::ProcessSamples() {
  SampleBatch batch;
  std::int64_t now_ms = 0;
  bool reconfigured = false;
  {
    const LockedStore store = engine_.LockStore();
    batch = TakeBatch(*store);
    now_ms = store->now_ms();
    reconfigured = store->maxmemory() != maxmemory_ || store->eviction() != eviction_;
    maxmemory_ = store->maxmemory();
    eviction_ = store->eviction();
    entry_bytes_ = store->GetMeanEntryBytes().value_or(entry_bytes_);
  }
  const SimulationScale scale = SimulationScale::Compute(maxmemory_, entry_bytes_);
  const bool rescaled = !scale.IsNear(scale_);
  if (rescaled) Rescale(scale);
  if (rescaled || reconfigured) {
    const LookupCounts lookups = CountLookups();
    const std::lock_guard lock(mutex_);
    window_ = {
        .baseline = lookups, .simulated = lookups, .keys_per_sample = 1 / scale_.key_fraction};
  }
  const std::vector<SampledAccess> accesses = batch.Merge();
  if (rescaled || accesses.empty()) return accesses.size();

  const LookupCounts simulated = CountLookups();
  if (!simulators_) simulators_.emplace(scale_, now_ms);
  const CacheSimulators::MissCounts misses =
      simulators_->Simulate(accesses, maxmemory_, eviction_, entry_bytes_, now_ms);
  const auto reads = static_cast<double>(std::ranges::count_if(accesses, &SampledAccess::is_read));
  if (reads == 0 || reconfigured) return accesses.size();
  DecayWindow(now_ms);
  const std::lock_guard lock(mutex_);
  const double weight = static_cast<double>(batch.read_count()) / reads * window_.keys_per_sample;
  window_.simulated = simulated;
  window_.sampled_reads += reads;
  for (std::size_t i = 0; i < misses.size(); ++i) {
    window_.misses[i] += weight * static_cast<double>(misses[i]);
  }
  return accesses.size();
}

void Estimator::Rescale(SimulationScale scale) {
  scale_ = scale;
  simulators_.reset();
  const LockedStore store = engine_.LockStore();
  store->samples().SetThreshold(scale.threshold());
  // These were sampled at the old rate.
  TakeBatch(*store);
}

SampleBatch Estimator::TakeBatch(Store& store) {
  collect_samples_(store.samples().batch());
  return store.samples().TakeBatch();
}

Estimator::LookupCounts Estimator::CountLookups() {
  Stats stats;
  clients_.AppendStats(stats);
  return LookupCounts::FromStats(stats);
}

// Called only while there are reads, so that an idle cache keeps its estimate.
void Estimator::DecayWindow(std::int64_t now_ms) {
  if (now_ms - last_decay_ms_ < kDecayIntervalMs) return;
  last_decay_ms_ = now_ms;
  const LookupCounts total = CountLookups();
  const double decay = std::exp2(-1 / kDecaysPerHalfLife);
  const std::lock_guard lock(mutex_);
  window_.baseline = {std::lerp(total.hits, window_.baseline.hits, decay),
                      std::lerp(total.misses, window_.baseline.misses, decay)};
  window_.sampled_reads *= decay;
  for (double& misses : window_.misses) misses *= decay;
}

void Estimator::AppendStats(Stats& stats) {
  const LookupCounts total = LookupCounts::FromStats(stats);
  const std::lock_guard lock(mutex_);
  const double hits = std::max(total.hits - window_.baseline.hits, 0.0);
  const double misses = std::max(total.misses - window_.baseline.misses, 0.0);
  const double reads = std::max(hits + misses, 1.0);

  // Each model contributes only its difference from the same-size model. Adding that to the cache's
  // own counts cancels most of the sampling error. Under load the models lag, so they are compared
  // with the counts of the period that they simulated.
  const double period_misses = std::max(window_.simulated.misses - window_.baseline.misses, 0.0);
  const double period_reads =
      std::max(std::max(window_.simulated.hits - window_.baseline.hits, 0.0) + period_misses, 1.0);
  const double modelled_misses = window_.misses[CacheSimulators::kSameSizeIndex];
  const double prior_misses = kCalibrationWeight * window_.keys_per_sample;
  const double calibration =
      std::clamp((period_misses + prior_misses) / (modelled_misses + prior_misses), 0.5, 2.0);
  const auto estimate_hit_ratio = [&](std::size_t model) {
    const double difference =
        calibration * (modelled_misses - window_.misses[model]) / period_reads;
    return std::clamp(hits / reads + difference, 0.0, 1.0);
  };
  using enum Stat::Kind;
  stats.append_range(std::initializer_list<Stat>{
      {"recent_hit_ratio", kGauge, estimate_hit_ratio(CacheSimulators::kSameSizeIndex),
       "The share of recent lookups that hit, from 0 to 1"},
      {"estimated_hit_ratio_half", kGauge, estimate_hit_ratio(0),
       "The same, had maxmemory been half as large"},
      {"estimated_hit_ratio_double", kGauge, estimate_hit_ratio(2),
       "The same, had maxmemory been twice as large"},
      {"estimated_hit_ratio_quadruple", kGauge, estimate_hit_ratio(3),
       "The same, had maxmemory been four times as large"},
      {"estimate_sampled_reads", kGauge, static_cast<std::uint64_t>(window_.sampled_reads),
       "The recent reads that these estimates are based on"},
  });
}

}  // namespace larder
