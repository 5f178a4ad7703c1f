#include <thread>
#include <utility>

#include "client/cli/commands/commands.h"
#include "client/cli/control.h"
#include "client/cli/rates.h"

namespace larder::cli {
namespace {

constexpr std::string_view kRowFormat = "{:<17} {:>10} {:>10} {:>10} {:>11} {:>9} {:>11} {:>10}\n";
constexpr int kRowsPerHeading = 20;

struct StatsArguments {
  bool watch = false;
  std::chrono::milliseconds interval = std::chrono::seconds(1);
  std::optional<std::int64_t> count;
};

Field ToField(const v1::Stat& stat) {
  if (stat.has_text()) return Field::MakeBytes(stat.name(), stat.text());
  if (stat.has_real()) return Field::MakeReal(stat.name(), stat.real());
  if (stat.kind() == v1::Stat::KIND_BYTES) return Field::MakeSize(stat.name(), stat.integer());
  return Field::MakeCount(stat.name(), stat.integer());
}

void PrintStats(const GlobalOptions& globals, const v1::StatsResponse& stats) {
  Record record;
  for (const v1::Stat& stat : stats.stats()) record.push_back(ToField(stat));
  globals.output().PrintRecord(record);
}

void PrintRates(const Rates& rates) {
  const auto format_stat = [&](std::string_view name) {
    return ToText(ToField(FindStat(rates.after.stats, name)));
  };
  const auto format_integer = [](double number) { return FormatText("{:.0f}", number); };
  const double hits = rates.ComputeCounterRate("keyspace_hits");
  const double misses = rates.ComputeCounterRate("keyspace_misses");
  Print(FormatText(kRowFormat, format_stat("maxmemory_policy"), format_stat("keys"),
                   format_stat("used_memory"), format_stat("maxmemory"),
                   format_integer(hits + misses), FormatHitRatio(hits, misses),
                   format_integer(rates.ComputeCounterRate("evicted_keys")),
                   format_integer(rates.ComputeCounterRate("expired_keys"))));
}

// Polls, because each call then has its own deadline. A stream would hang on a paused daemon.
void WatchStats(const GlobalOptions& globals, ControlClient& control,
                const StatsArguments& arguments) {
  StatsSample previous{control.GetStats()};
  for (std::int64_t row = 0; row != arguments.count; ++row) {
    if (!globals.json && (row == 0 || (IsOutputTerminal() && row % kRowsPerHeading == 0))) {
      Print(FormatText(kRowFormat, "POLICY", "KEYS", "USED", "LIMIT", "READS/S", "HIT RATIO",
                       "EVICTIONS/S", "EXPIRIES/S"));
    }
    FlushOutput();
    std::this_thread::sleep_until(previous.time + arguments.interval);
    StatsSample next{control.GetStats()};
    if (globals.json) {
      PrintStats(globals, next.stats);
    } else {
      PrintRates({previous, next});
    }
    previous = std::move(next);
  }
}

}  // namespace

void AddStats(Command& program, const GlobalOptions& globals) {
  auto& stats = program.CreateVariable<StatsArguments>();
  program.AddSubcommand("stats", "Show memory, hits, misses and evictions", kOperationGroup)
      .AddFlag("-w,--watch", stats.watch,
               "Keep printing a line of rates (with --json, of all stats)")
      .AddOption("--interval", "DURATION", ParseInto(stats.interval, ParseDuration),
                 "The time between lines (default: 1s)")
      .AddOption("--count", "N", ParseInto(stats.count, ParsePositiveInteger), "Stop after N lines")
      .AddDependency("--interval", "--watch")
      .AddDependency("--count", "--watch")
      .SetAction([&] {
        ControlClient control(globals);
        if (stats.watch) {
          WatchStats(globals, control, stats);
        } else {
          PrintStats(globals, control.GetStats());
        }
        return ExitCode::kSuccess;
      });
}

}  // namespace larder::cli
