#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace larder::test {

// Timeout for events that should be immediate. Only a failing test reaches it.
inline constexpr std::chrono::milliseconds kTestTimeout = std::chrono::seconds(30);

// Polls `condition`, and returns whether it became true within `timeout`.
template <typename Condition>
[[nodiscard]] bool WaitUntil(Condition condition,
                             std::chrono::milliseconds timeout = kTestTimeout) {
  constexpr std::chrono::microseconds kMaxPollInterval(10'000);
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  for (std::chrono::microseconds interval(100);;
       interval = std::min(2 * interval, kMaxPollInterval)) {
    const bool expired = std::chrono::steady_clock::now() >= deadline;
    if (condition()) return true;
    if (expired) return false;
    std::this_thread::sleep_for(interval);
  }
}

}  // namespace larder::test
