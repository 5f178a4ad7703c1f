#pragma once

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

#include "proto/base/clock.h"

namespace larder {

inline void CpuRelax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Yields to a peer on the same CPU, which is cheaper than a sleep and a wake-up. Both stay
// runnable, so the kernel soon migrates one to an idle CPU. An unrelated busy thread may take a
// whole time slice instead, so a slow yield starts an exponential backoff.
class Yielder {
 public:
  // Updates `now_ns`. False if the caller should sleep instead.
  bool Yield(std::int64_t& now_ns) {
    if (now_ns < backoff_until_ns_) return false;
    ::sched_yield();
    const std::int64_t before_ns = std::exchange(now_ns, ReadClockNs());
    const std::int64_t elapsed_ns = now_ns - before_ns;
    if (elapsed_ns < kTimeSliceNs) {
      backoff_ns_ -= backoff_ns_ / kBackoffDecayDivisor;
    } else {
      backoff_ns_ = std::min(2 * backoff_ns_ + kTimeSliceNs, kMaxBackoffNs);
      backoff_until_ns_ = now_ns + backoff_ns_;
    }
    return true;
  }

 private:
  static constexpr std::int64_t kTimeSliceNs = 500 * kNsPerUs;
  static constexpr std::int64_t kBackoffDecayDivisor = 64;
  static constexpr std::int64_t kMaxBackoffNs = kNsPerSecond / 2;

  std::int64_t backoff_until_ns_ = 0;
  std::int64_t backoff_ns_ = 0;
};

// std::atomic::wait is private to a process and has no timeout.
inline void FutexWait(const std::atomic<std::uint32_t>& word, std::uint32_t expected,
                      std::int64_t timeout_ns) {
  const timespec timeout{timeout_ns / kNsPerSecond, timeout_ns % kNsPerSecond};
  ::syscall(SYS_futex, &word, FUTEX_WAIT, expected, &timeout, nullptr, 0);
}

inline void FutexWake(const std::atomic<std::uint32_t>& word) {
  ::syscall(SYS_futex, &word, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

}  // namespace larder
