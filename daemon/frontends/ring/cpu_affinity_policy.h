#pragma once

#include <sched.h>

#include <algorithm>
#include <cstdint>

#include "proto/base/clock.h"

namespace larder {

// Pins the calling thread to the CPU of a single, infrequent writer. That writer is blocked until
// the response, and switching threads on its CPU takes under half as long as waking an idle one.
//
// Other clients may have to wait for that CPU, and back-to-back writes are faster on two. Either
// case unpins the thread, and doubles the number of wake-ups required to pin it again.
class CpuAffinityPolicy {
 public:
  static constexpr int kMultipleCpus = -1;
  static constexpr std::uint64_t kMinRequiredWakeups = 16;

  bool is_pinned() const { return is_pinned_; }

  void RecordFrame() { ++burst_frames_; }

  // Call when a frame from `cpu` ends a sleep of `slept_ns`.
  void RecordWakeup(int cpu, std::int64_t slept_ns) {
    const bool slept = slept_ns >= kMinDeepSleepNs;
    if (cpu != cpu_ || cpu < 0 || burst_frames_ > kMaxBurstFrames) {
      if (is_pinned_) UnpinThread();
      cpu_ = cpu;
      wakeup_count_ = 0;
    } else if (slept && ++wakeup_count_ == required_wakeups_) {
      PinThread();
    }
    if (slept) burst_frames_ = 0;
  }

 private:
  // After a shorter sleep, a CPU is still quick to wake.
  static constexpr std::int64_t kMinDeepSleepNs = 200 * kNsPerUs;
  // This many writes on one CPU cost about as much as one wake-up.
  static constexpr std::uint64_t kMaxBurstFrames = 5;
  // These limit the writes delayed by a misprediction to a few per thousand.
  static constexpr std::uint64_t kBreakEvenWakeups = 256;
  static constexpr std::uint64_t kMaxRequiredWakeups = 2048;

  static cpu_set_t MakeSingleCpuSet(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    return set;
  }

  void PinThread() {
    // A client can report any CPU, so stay within the configured affinity mask.
    if (::sched_getaffinity(0, sizeof original_cpus_, &original_cpus_) != 0 ||
        !CPU_ISSET(cpu_, &original_cpus_))
      return;
    const cpu_set_t pinned_cpus = MakeSingleCpuSet(cpu_);
    is_pinned_ = ::sched_setaffinity(0, sizeof pinned_cpus, &pinned_cpus) == 0;
  }

  void UnpinThread() {
    is_pinned_ = false;
    const bool broke_even = wakeup_count_ - required_wakeups_ >= kBreakEvenWakeups;
    required_wakeups_ = std::clamp(broke_even ? required_wakeups_ / 2 : 2 * required_wakeups_,
                                   kMinRequiredWakeups, kMaxRequiredWakeups);
    const cpu_set_t pinned_cpus = MakeSingleCpuSet(cpu_);
    // Keep a mask that the operator has set meanwhile.
    if (cpu_set_t current_cpus; ::sched_getaffinity(0, sizeof current_cpus, &current_cpus) == 0 &&
                                CPU_EQUAL(&current_cpus, &pinned_cpus)) {
      ::sched_setaffinity(0, sizeof original_cpus_, &original_cpus_);
    }
  }

  int cpu_ = kMultipleCpus;
  std::uint64_t wakeup_count_ = 0;  // Consecutive wake-ups from cpu_ after a deep sleep.
  std::uint64_t required_wakeups_ = kMinRequiredWakeups;
  std::uint64_t burst_frames_ = 0;  // Frames since the last deep sleep.
  bool is_pinned_ = false;
  cpu_set_t original_cpus_{};  // The affinity mask before pinning.
};

}  // namespace larder
