#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "daemon/replay/command_line.h"
#include "daemon/replay/reference_policies.h"
#include "daemon/replay/report.h"
#include "proto/base/standard_streams.h"
#include "proto/base/unique_fd.h"
#include "proto/text/display.h"
#include "proto/text/format.h"
#include "proto/text/progress_bar.h"

namespace larder::replay {
namespace {

constexpr int kErrorStatus = 2;

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

std::string ToPrintable(const std::string& text) {
  return IsPrintable(text) ? text : QuoteBytes(text);
}

File OpenFile(const std::string& path, const char* mode) {
  File file(std::fopen(path.c_str(), mode), std::fclose);
  if (!file) ThrowErrno("cannot open " + ToPrintable(path));
  return file;
}

void WriteText(std::FILE* file, std::string_view name, std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), file) != text.size() || std::fflush(file) != 0) {
    ThrowErrno(FormatText("cannot write {}", name));
  }
}

std::vector<Capacity> ResolveCapacities(const Trace& trace,
                                        std::vector<RequestedCapacity> requested) {
  if (requested.empty()) {
    for (const double percent : {1, 5, 10, 25}) {
      requested.push_back({{trace.has_sizes ? Unit::kBytes : Unit::kEntries, 0}, percent});
    }
  }
  const std::uint64_t working_set_size =
      ComputeWorkingSetSize(trace, requested.front().absolute.unit);
  std::vector<Capacity> capacities;
  capacities.reserve(requested.size());
  for (const RequestedCapacity& capacity : requested)
    capacities.push_back(capacity.Resolve(working_set_size));
  std::ranges::sort(capacities, {}, &Capacity::amount);
  capacities.erase(std::ranges::unique(capacities, {}, &Capacity::amount).begin(),
                   capacities.end());
  return capacities;
}

Report RunSimulations(const CommandLine& command) {
  const bool is_stdin = command.trace == "-";
  Report report{.trace = is_stdin ? "standard input" : ToPrintable(command.trace)};
  ProgressBar bar;
  bar.Update("Reading", 0, 0);
  const File file = is_stdin ? File(nullptr, std::fclose) : OpenFile(command.trace, "r");
  LineReader lines(is_stdin ? stdin : file.get(), report.trace);
  const Trace trace = ReadTrace(lines, command.format);
  report.warnings = trace.warnings;
  report.request_count = trace.requests.size();
  report.distinct_key_count = trace.keys.size();
  report.capacities = ResolveCapacities(trace, command.capacities);

  const std::uint64_t total =
      report.request_count * report.capacities.size() * (command.policies.size() + 2);
  std::uint64_t completed = 0;
  const auto add_curve = [&](std::string_view name, bool is_reference, const auto& count_misses) {
    Curve& curve = report.curves.emplace_back(Curve{std::string(name), is_reference, {}});
    for (const Capacity capacity : report.capacities) {
      const std::string activity = FormatText("{} at {}", name, capacity.ToString());
      curve.misses.push_back(count_misses(trace, capacity, [&](std::uint64_t requests) {
        bar.Update("Replaying", completed + requests, total, activity);
      }));
      completed += report.request_count;
    }
  };
  for (const Policy& policy : command.policies) {
    ReplayOptions options = command.options;
    options.eviction.policy = policy;
    add_curve(policy.name, false,
              [&](const Trace&, Capacity capacity, const ProgressCallback& progress) {
                return ReplayTrace(trace, capacity, options, progress);
              });
  }
  add_curve("exact-lru", true, CountExactLruMisses);
  add_curve("belady", true, CountBeladyMisses);
  return report;
}

void Run(const CommandLine& command) {
  std::error_code ignored_error;
  if (std::filesystem::equivalent(command.trace, command.svg, ignored_error)) {
    throw std::runtime_error("--svg names the trace itself; choose another file");
  }
  const Report report = RunSimulations(command);
  for (const std::string& warning : report.warnings) {
    std::fprintf(stderr, "larder: %s\n", ToPrintable(warning).c_str());
  }
  // Print the result first, so that an unwritable --svg does not discard it.
  WriteText(stdout, "the result", command.json ? RenderJson(report) : RenderTable(report));
  if (!command.svg.empty()) {
    WriteText(OpenFile(command.svg, "w").get(), ToPrintable(command.svg), RenderChart(report));
  }
}

}  // namespace
}  // namespace larder::replay

int main(int argc, char** argv) {
  try {
    larder::ReserveStandardStreams();
    if (const auto command = larder::replay::ParseCommandLine(argc, argv)) {
      larder::replay::Run(*command);
    }
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    // Unlike std::print, this does not throw if standard error is closed or full.
    std::fprintf(stderr, "larder: %s\n", larder::replay::ToPrintable(error.what()).c_str());
    return larder::replay::kErrorStatus;
  }
}
