#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

#include "proto/text/format.h"

namespace larder {

// One line on standard error, if that is a terminal. The destructor erases it.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (is_terminal_) std::fputs(kEraseLine, stderr);
  }

  // Draws "ACTIVITY 50% [###---] DETAIL", at most every 100 ms. `total` is an estimate that
  // `completed` may exceed. If it is 0, the percentage and the bar are omitted.
  void Update(std::string_view activity, std::uint64_t completed, std::uint64_t total,
              std::string_view detail = {}) {
    if (!is_terminal_) return;
    const auto now = std::chrono::steady_clock::now();
    if (now < next_redraw_time_) return;
    next_redraw_time_ = now + kRedrawInterval;
    std::string bar;
    if (total != 0) {
      const std::uint64_t percent = 100 * std::min(completed, total) / total;
      bar = FormatText(" {:3}% [{:-<{}}]", percent, std::string(percent * kBarWidth / 100, '#'),
                       kBarWidth);
    }
    std::fputs(FormatText("{}{}{} {}", kEraseLine, activity, bar, detail).c_str(), stderr);
  }

 private:
  static constexpr std::uint64_t kBarWidth = 25;
  static constexpr std::chrono::milliseconds kRedrawInterval{100};
  static constexpr const char* kEraseLine = "\r\033[K";

  const bool is_terminal_ = ::isatty(STDERR_FILENO) == 1;
  std::chrono::steady_clock::time_point next_redraw_time_;
};

}  // namespace larder
