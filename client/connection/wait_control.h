#pragma once

#include <larder/binding.h>

#include <cstdint>

#include "proto/base/clock.h"

namespace larder {

// Gives blocking code access to the calling thread's WaitObserver.
class WaitControl {
 public:
  static constexpr std::int64_t kMaxSleepNs = 20 * kNsPerMs;

  // Call before each sleep. Returns false once the observer has cancelled the wait.
  static bool MaySleep();
  // The maximum duration of the next sleep.
  static std::int64_t GetMaxSleepNs();
  static bool HasObserver();
  static bool IsCancelled();
  // Requires IsCancelled. Returns whether the observer agrees to continue waiting.
  static bool TryResume();
};

}  // namespace larder
