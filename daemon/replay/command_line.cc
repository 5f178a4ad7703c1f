#include "daemon/replay/command_line.h"

#include <unistd.h>

#include "daemon/config/error.h"
#include "daemon/config/flags.h"
#include "daemon/config/settings.h"
#include "daemon/config/size.h"
#include "proto/text/format.h"

namespace larder::replay {
namespace {

CLI::Option* AddListOption(CLI::App& app, const std::string& name, std::vector<std::string>& values,
                           const std::string& help) {
  // One argument at a time, or the list would consume the TRACE argument.
  return app.add_option(name, values, help)
      ->type_name("LIST")
      ->delimiter(',')
      ->allow_extra_args(false);
}

std::vector<Policy> ParsePolicies(const std::vector<std::string>& names) {
  std::vector<Policy> policies;
  for (const std::string& name : names) {
    if (name == "all") return {kPolicies.begin(), kPolicies.end()};
    Settings settings;
    settings.Assign({"maxmemory-policy", name, kCommandLine});
    if (!std::ranges::contains(policies, settings.eviction.policy)) {
      policies.push_back(settings.eviction.policy);
    }
  }
  return policies;
}

}  // namespace

std::optional<CommandLine> ParseCommandLine(int argc, const char* const* argv) {
  CommandLine command;
  std::vector<std::string> policies = {"allkeys-adaptive", "allkeys-lru", "allkeys-lfu"};
  std::vector<std::string> entries;
  std::vector<std::string> maxmemory;
  std::string format;
  std::string value_size = std::to_string(command.format.value_size);
  std::vector<Assignment> setting_flags;

  CLI::App app(
      "Runs a trace through the real store, and shows how often each policy misses.\n"
      "Each request reads its key, and writes it after a miss. No daemon is needed.",
      "larder replay");
  app.get_formatter()->column_width(30);
  app.get_formatter()->label("Positionals", "Arguments");
  app.add_option("TRACE", command.trace,
                 "A file, or - for standard input: KEY or KEY SIZE on each\nline, CSV with a "
                 "header, or `redis-cli MONITOR` output")
      ->type_name("");
  AddListOption(app, "--policy", policies,
                "Policies, or all (default: allkeys-adaptive,allkeys-lru,\nallkeys-lfu)");
  CLI::Option* entries_option =
      AddListOption(app, "--entries", entries,
                    "Cache sizes in entries or in percent of the distinct keys,\nsuch as 5000,10%");
  AddListOption(app, "--maxmemory", maxmemory,
                "Cache sizes in bytes or in percent of the working set,\nsuch as 64mb,10%")
      ->excludes(entries_option);
  app.add_flag("--json", command.json, "Print the result as JSON");
  app.add_option("--svg", command.svg, "Also draw the miss-ratio curves")->type_name("FILE");

  app.option_defaults()->group("Trace");
  app.add_option("--format", format, "Default: detected from the first lines")
      ->type_name("lines|csv|monitor")
      ->check(CLI::IsMember({"lines", "csv", "monitor"}).description(""));
  app.add_option("--key-column", command.format.key_column, "Default: key, obj_id or id")
      ->type_name("NAME");
  app.add_option("--size-column", command.format.size_column,
                 "Default: size, value_size, obj_size or bytes")
      ->type_name("NAME");
  app.add_option("--value-size", value_size, "For keys without a size (default: 100)")
      ->type_name("SIZE");

  app.option_defaults()->group("Simulation");
  app.add_option("--rate", command.options.requests_per_second,
                 "Requests in each simulated second (default: 100000)")
      ->type_name("N")
      ->check(CLI::Range(1, 1'000'000'000).description(""));
  app.add_option("--seed", command.options.seed, "For hashing and sampling (default: 1)")
      ->type_name("N");
  for (const std::string name : {"maxmemory-samples", "lfu-log-factor", "lfu-decay-time"}) {
    const std::string help =
        FormatText("As for larderd (default: {})", GetSetting(name).GetDefaultValue());
    AddSettingFlag(app, name, help, setting_flags)->type_name("N");
  }
  app.footer(
      "The default sizes are 1%,5%,10%,25%: of --maxmemory if the trace has sizes, or else of\n"
      "--entries. Exact LRU and Belady's optimum are shown for reference.");

  if (!ParseFlags(app, argc, argv)) return std::nullopt;
  if (app.count("TRACE") == 0) {
    if (::isatty(STDIN_FILENO) != 0) ThrowUsageError(app, "a trace is needed");
    command.trace = "-";
  }
  if (format == "lines") command.format.kind = TraceFormat::Kind::kLines;
  if (format == "csv") command.format.kind = TraceFormat::Kind::kCsv;
  if (format == "monitor") command.format.kind = TraceFormat::Kind::kMonitor;
  const std::optional<std::uint64_t> size = ParseSize(value_size);
  if (!size || *size > kMaxValueBytes) {
    ThrowUsageError(app, FormatText("--value-size cannot be {}; use a size up to 512mb",
                                    QuoteExcerpt(value_size)));
  }
  command.format.value_size = static_cast<std::uint32_t>(*size);
  command.policies = ParsePolicies(policies);
  Settings settings;
  for (const Assignment& flag : setting_flags) settings.Assign(flag);
  command.options.eviction = settings.eviction;
  for (const std::string& text : entries) {
    command.capacities.push_back(RequestedCapacity::Parse(Unit::kEntries, text));
  }
  for (const std::string& text : maxmemory) {
    command.capacities.push_back(RequestedCapacity::Parse(Unit::kBytes, text));
  }
  return command;
}

}  // namespace larder::replay
