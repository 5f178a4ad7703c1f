#pragma once

#include <cstdint>
#include <ctime>

namespace larder {

inline constexpr std::int64_t kNsPerUs = 1000;
inline constexpr std::int64_t kNsPerMs = 1000 * kNsPerUs;
inline constexpr std::int64_t kNsPerSecond = 1000 * kNsPerMs;

// Served by the vDSO, without a system call.
inline std::int64_t ReadClockNs(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now;
  ::clock_gettime(clock, &now);
  return now.tv_sec * kNsPerSecond + now.tv_nsec;
}

}  // namespace larder
