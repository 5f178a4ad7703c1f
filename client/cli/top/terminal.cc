#include "client/cli/top/terminal.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#define NCURSES_NOMACROS
#include <curses.h>

namespace larder::cli {
namespace {

using std::chrono::milliseconds;

// SIGWINCH may be delivered to a gRPC thread and not interrupt getch, so resizes are polled.
constexpr milliseconds kResizePollInterval(100);

attr_t GetAttributes(Line::Style style) {
  if (style == Line::Style::kBold) return A_BOLD;
  return style == Line::Style::kReverse ? A_REVERSE : A_NORMAL;
}

bool HasHungUp() {
  pollfd input{STDIN_FILENO, 0};
  return ::poll(&input, 1, 0) > 0;
}

}  // namespace

Terminal::Terminal() {
  if (::newterm(nullptr, stdout, stdin) == nullptr) {
    throw std::runtime_error(
        "this kind of terminal is unknown; set TERM, such as to xterm, or add --once");
  }
  ::cbreak();
  ::noecho();
  ::keypad(stdscr, true);
  ::curs_set(0);
}

Terminal::~Terminal() { ::endwin(); }

ScreenSize Terminal::size() const { return {::getmaxy(stdscr), ::getmaxx(stdscr)}; }

void Terminal::DrawLines(const std::vector<Line>& lines) {
  ::erase();
  int row = 0;
  for (const Line& line : lines) {
    ::attrset(static_cast<int>(GetAttributes(line.style)));
    ::mvaddstr(row++, 0, line.text.c_str());
  }
  ::refresh();
}

Terminal::Event Terminal::WaitUntil(std::chrono::steady_clock::time_point deadline) {
  do {
    const auto remaining =
        std::chrono::ceil<milliseconds>(deadline - std::chrono::steady_clock::now());
    ::timeout(
        static_cast<int>(std::clamp(remaining, milliseconds(0), kResizePollInterval).count()));
    const int key = ::getch();
    if (key == 'q' || key == 'Q' || HasHungUp()) return Event::kQuit;
    if (key == KEY_RESIZE) return Event::kResized;
  } while (std::chrono::steady_clock::now() < deadline);
  return Event::kTimeout;
}

}  // namespace larder::cli
