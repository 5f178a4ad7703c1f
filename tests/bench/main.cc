#include <fnmatch.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <print>
#include <stdexcept>

#include "proto/text/format.h"
#include "tests/bench/cases/cases.h"
#include "tests/bench/harness/bench.h"

namespace larder::bench {
namespace {

constexpr int kFailureExitCode = 2;

struct Flags {
  std::vector<StoreKind> kinds = GetAllStoreKinds();
  std::vector<std::string> stores;
  std::vector<std::string> filters;
  bool quick = false;
  bool list = false;
  bool json = false;
  std::optional<int> repeats;
  std::optional<int> milliseconds;
  std::size_t shrink = 1;
  std::string markdown;
  std::string chart;
  std::vector<std::string> first_get;

  bool IsSelected(const std::string& name, bool in_quick_run) const {
    if (filters.empty()) return in_quick_run || !quick;
    return std::ranges::any_of(filters, [&](const std::string& pattern) {
      return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
    });
  }
};

void DeclareFlags(CLI::App& app, Flags& flags) {
  app.add_flag("--quick", flags.quick, "Only the cases that targets need, in short repeats");
  app.add_option("--filter", flags.filters,
                 "Only these cases; * matches anything, as in 'get/1M/*'")
      ->delimiter(',');
  app.add_flag("--list", flags.list, "Print the names of the chosen cases and stop");
  std::vector<std::string> names;
  names.reserve(flags.kinds.size());
  for (const StoreKind& kind : flags.kinds) names.push_back(kind.name);
  app.add_option("--stores", flags.stores, "Only these stores")
      ->delimiter(',')
      ->check(CLI::IsMember(names));
  app.add_option("--repeats", flags.repeats, "Repeats of each case (5, or 3 with --quick)")
      ->check(CLI::Range(1, 1000));
  app.add_option("--milliseconds", flags.milliseconds,
                 "Length of a repeat (70, or 30 with --quick)")
      ->check(CLI::Range(1, 5000));
  app.add_option("--shrink", flags.shrink, "Divide data sizes by this; no target is evaluated")
      ->check(CLI::Range(1, 1000));
  app.add_flag("--json", flags.json, "Print JSON instead of tables");
  app.add_option("--markdown", flags.markdown, "Also write the summary to this file");
  app.add_option("--chart", flags.chart, "Also draw throughput in this SVG file");
  for (StoreKind& kind : flags.kinds) {
    if (kind.program.empty()) continue;
    const std::string flag = "--" + std::filesystem::path(kind.program).filename().string();
    app.add_option(flag, kind.program, "The program to start for " + kind.name)
        ->capture_default_str()
        ->each([&kind](const std::string&) { kind.optional = false; });
  }
  app.add_option(kFirstGetFlag, flags.first_get)->expected(2)->group("");
}

// The names that a run with these flags would cover.
std::vector<std::string> ListSelectedCases(const Flags& flags) {
  std::vector<std::string> names;
  Report unused;
  Bench dry_run({.is_selected =
                     [&](const std::string& name, bool quick) {
                       if (flags.IsSelected(name, quick)) names.push_back(name);
                       return false;
                     }},
                unused);
  for (const auto run : kSuites) run(dry_run);
  if (names.empty()) throw std::runtime_error("no case matches --filter; --list shows their names");
  return names;
}

Options MakeOptions(const Flags& flags, Report& report) {
  Options options{
      .is_selected = [&](const std::string& name,
                         bool quick) { return flags.IsSelected(name, quick); },
      .repeats = flags.repeats.value_or(flags.quick ? 3 : 5),
      .interval = std::chrono::milliseconds(flags.milliseconds.value_or(flags.quick ? 30 : 70)),
      .shrink = flags.shrink};
  for (const StoreKind& kind : flags.kinds) {
    const bool named = std::ranges::count(flags.stores, kind.name) > 0;
    if (!named && !flags.stores.empty()) continue;
    try {
      report.versions.emplace_back(kind.name, kind.version(kind.program));
      options.stores.push_back(kind);
    } catch (const std::runtime_error& error) {
      if (named || !kind.optional) {
        throw std::runtime_error(
            FormatText("{}; install {}, pass its path (see --help) or exclude it with --stores",
                       error.what(), kind.name));
      }
      PrintProgress(FormatText("skipping {}: {}", kind.name, error.what()));
    }
  }
  return options;
}

// Includes the flags that affect the results, and omits local paths.
std::string DescribeCommand(const CLI::App& app) {
  std::string command = app.count("--quick") > 0 ? "larder-bench --quick" : "larder-bench";
  for (const char* flag : {"--filter", "--stores", "--repeats", "--milliseconds", "--shrink"}) {
    const std::vector<std::string>& values = app.get_option(flag)->results();
    if (!values.empty()) command += FormatText(" {} '{}'", flag, JoinStrings(values, ","));
  }
  return command;
}

void WriteTextFile(const std::string& path, const std::string& text,
                   std::ios::openmode mode = std::ios::trunc) {
  if (!(std::ofstream(path, mode) << text << std::flush)) ThrowErrno("cannot write " + path);
}

void RunBenchmark(const CLI::App& app, const Flags& flags) {
  if (!flags.first_get.empty()) {
    for (const StoreKind& kind : flags.kinds) {
      if (kind.name == flags.first_get[0]) PrintFirstGetTime(kind, flags.first_get[1]);
    }
    return;
  }
  const std::vector<std::string> cases = ListSelectedCases(flags);
  if (flags.list) {
    for (const std::string& name : cases) std::print("{}\n", name);
    return;
  }
  // A bad path should fail now, not after minutes of measuring.
  for (const std::string& path : {flags.markdown, flags.chart}) {
    if (!path.empty()) WriteTextFile(path, "", std::ios::app);
  }

  CatchInterrupts();
  Report report{.command = DescribeCommand(app), .machine = DescribeMachine()};
  Bench bench(MakeOptions(flags, report), report);
  const Clock::time_point start = Clock::now();
  const Clock::duration others_before = GetOtherProcessesCpuTime();
  for (const auto run : kSuites) run(bench);
  bench.Unload();
  report.others_cpu_percent = std::max(
      0.0, ComputeCpuPercent(GetOtherProcessesCpuTime() - others_before, Clock::now() - start));
  PrintProgress("done");
  if (flags.shrink != 1) report.targets.clear();

  std::print("{}", flags.json ? RenderJson(report) : RenderDetails(report) + RenderSummary(report));
  if (!flags.markdown.empty()) WriteTextFile(flags.markdown, RenderSummary(report));
  if (!flags.chart.empty()) WriteTextFile(flags.chart, RenderChart(report, report.tables.front()));
}

}  // namespace
}  // namespace larder::bench

int main(int argc, char** argv) try {
  CLI::App app("Runs Larder and its peers on the same work, and compares them.", "larder-bench");
  larder::bench::Flags flags;
  larder::bench::DeclareFlags(app, flags);
  CLI11_PARSE(app, argc, argv);
  larder::bench::RunBenchmark(app, flags);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "larder-bench: %s\n", error.what());
  return larder::bench::kFailureExitCode;
}
