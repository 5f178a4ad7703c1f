#include <unistd.h>

#include <clocale>
#include <thread>

#include "client/cli/commands/commands.h"
#include "client/cli/top/terminal.h"

namespace larder::cli {
namespace {

constexpr ScreenSize kPlainTextScreenSize = {.rows = 30, .columns = 100};

struct TopArguments {
  std::chrono::milliseconds interval = std::chrono::seconds(1);
  bool once = false;
};

void PrintTopOnce(const GlobalOptions& globals, std::chrono::milliseconds interval) {
  Monitor monitor(globals);
  monitor.Poll(globals.timeout);
  if (monitor.latest()) {
    std::this_thread::sleep_for(interval);
    monitor.Poll(globals.timeout);
  }
  if (!monitor.latest()) throw std::runtime_error(monitor.error_message());
  for (const Line& line : RenderScreen(monitor, globals.dir(), kPlainTextScreenSize)) {
    Print(line.text.substr(0, line.text.find_last_not_of(' ') + 1) + "\n");
  }
}

void RunInteractiveTop(const GlobalOptions& globals, std::chrono::milliseconds interval) {
  Terminal terminal;
  Monitor monitor(globals);
  std::chrono::steady_clock::time_point next_poll;
  for (auto event = Terminal::Event::kTimeout; event != Terminal::Event::kQuit;
       event = terminal.WaitUntil(next_poll)) {
    if (event == Terminal::Event::kTimeout) {
      // The next poll retries. Waiting here would block keyboard input.
      monitor.Poll(std::chrono::milliseconds::zero());
      next_poll = std::chrono::steady_clock::now() + interval;
    }
    terminal.DrawLines(RenderScreen(monitor, globals.dir(), terminal.size()));
  }
}

}  // namespace

void AddTop(Command& program, const GlobalOptions& globals) {
  auto& top = program.CreateVariable<TopArguments>();
  program.AddSubcommand("top", "Watch rates, memory, clients and keys; q quits", kOperationGroup)
      .AddOption("--interval", "DURATION", ParseInto(top.interval, ParseDuration),
                 "The time between updates (default: 1s)")
      .AddFlag("--once", top.once,
               "Print one interval as plain text, as it does without a terminal")
      .SetAction([&] {
        if (globals.json) {
          throw std::invalid_argument("top has no JSON form; use `larder stats --watch --json`");
        }
        std::setlocale(LC_CTYPE, "");
        if (top.once || !IsOutputTerminal() || ::isatty(STDIN_FILENO) != 1) {
          PrintTopOnce(globals, top.interval);
        } else {
          RunInteractiveTop(globals, top.interval);
        }
        return ExitCode::kSuccess;
      });
}

}  // namespace larder::cli
