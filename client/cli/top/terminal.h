#pragma once

#include <chrono>
#include <vector>

#include "client/cli/top/view.h"

namespace larder::cli {

// A full-screen terminal, which the destructor restores. Only terminal.cc includes ncurses, whose
// macros collide with common names.
class Terminal {
 public:
  enum class Event { kTimeout, kResized, kQuit };

  // Throws if the terminal type is unknown.
  Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal();

  ScreenSize size() const;
  void DrawLines(const std::vector<Line>& lines);
  Event WaitUntil(std::chrono::steady_clock::time_point deadline);
};

}  // namespace larder::cli
