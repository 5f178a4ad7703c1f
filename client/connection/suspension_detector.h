#pragma once

#include <atomic>
#include <cstdint>

#include "proto/base/clock.h"

namespace larder {

// Cache time stops while the host is suspended, until the daemon adds the duration to
// SegmentHeader::suspended_ns. This class detects that lag, so that a reader does not return
// mirrored entries during it. Thread-safe; its atomics are relaxed hints that guard no other
// memory.
class SuspensionDetector {
 public:
  // `recorded_ns` is SegmentHeader::suspended_ns. The first call takes the baseline, so make one
  // when attaching. The coarse wall clock is cheap and advances during a suspension, so the precise
  // clocks are read only once in each of its ticks.
  bool IsCacheTimeBehind(const std::atomic<std::int64_t>& recorded_ns) const {
    const std::int64_t tick_ns = ReadClockNs(CLOCK_REALTIME_COARSE);
    return tick_ns != verified_tick_ns_.load(std::memory_order_relaxed) &&
           !VerifyTick(tick_ns, recorded_ns.load(std::memory_order_relaxed));
  }

 private:
  // The daemon ignores a suspension of up to 1 ms.
  static constexpr std::int64_t kToleranceNs = 2 * kNsPerMs;

  [[gnu::noinline]] bool VerifyTick(std::int64_t tick_ns, std::int64_t recorded_ns) const {
    // In this order, preemption can only enlarge the result, which costs one request to the daemon.
    const std::int64_t monotonic_ns = ReadClockNs();
    const std::int64_t unrecorded_ns = ReadClockNs(CLOCK_BOOTTIME) - monotonic_ns - recorded_ns;
    const std::int64_t baseline_ns = baseline_ns_.load(std::memory_order_relaxed);
    if (unrecorded_ns - kToleranceNs > baseline_ns) return false;
    if (unrecorded_ns < baseline_ns) baseline_ns_.store(unrecorded_ns, std::memory_order_relaxed);
    verified_tick_ns_.store(tick_ns, std::memory_order_relaxed);
    return true;
  }

  // The lowest measurement. It is not zero in another time namespace than the daemon's.
  mutable std::atomic<std::int64_t> baseline_ns_{INT64_MAX};
  mutable std::atomic<std::int64_t> verified_tick_ns_{0};
};

}  // namespace larder
