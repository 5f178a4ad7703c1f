// The dump and load subcommands.

#include "client/cli/commands/commands.h"
#include "client/cli/control.h"
#include "client/cli/dump/dump_restorer.h"
#include "client/cli/dump/entry_collector.h"
#include "client/cli/dump/file_reader.h"
#include "client/cli/dump/file_writer.h"
#include "client/cli/dump/history_decoder.h"
#include "client/cli/wildcards.h"
#include "proto/text/progress_bar.h"

namespace larder::cli {
namespace {

struct DumpArguments {
  std::string file;
  std::string prefix;
  bool if_absent = false;
  bool replace = false;
  bool check = false;
};

std::string FormatProgress(std::uint64_t key_count, std::uint64_t byte_count) {
  return FormatKeyCount(key_count) + ", " + FormatSize(byte_count);
}

const std::string& GetFileName(const DumpArguments& arguments) {
  if (arguments.file.empty()) throw std::invalid_argument("the file's name is empty; give one");
  return arguments.file;
}

ExitCode RunDump(const GlobalOptions& globals, const DumpArguments& arguments) {
  dump::DumpOutput destination(GetFileName(arguments));
  dump::EntryCollector collector(globals, arguments.prefix);
  ControlClient control(globals);
  const std::uint64_t expected_keys =
      arguments.prefix.empty() ? FindStat(control.GetStats(), "keys").integer() : 0;
  dump::HistoryDecoder history(control);
  dump::FileWriter writer(destination, expected_keys);
  std::uint64_t keys = 0;
  {
    ProgressBar bar;
    std::uint64_t byte_count = 0;
    for (dump::Block block; !collector.done();) {
      keys += collector.FillBlock(block);
      byte_count += block.size();
      bar.Update("Dumping", keys, expected_keys, FormatProgress(keys, byte_count));
      history.Decode(block);
      writer.AddBlock(block);
    }
  }
  // Before Finish, so that an empty dump does not replace the previous file.
  if (keys == 0) DiagnoseUnmatchedPrefix(arguments.prefix);
  writer.Finish();
  if (history.failed()) {
    PrintWarning(
        "the daemon stopped responding, so some keys were dumped without their eviction history");
  }
  if (!destination.is_standard_output()) {
    const std::uint64_t bytes = destination.bytes_written();
    globals.output().PrintResult(
        FormatText("Dumped {} in {}.", FormatKeyCount(keys), FormatSize(bytes)),
        {Field::MakeCount("dumped_keys", keys), Field::MakeSize("file_bytes", bytes)});
  }
  return ExitCode::kSuccess;
}

// Returns the number of entries.
std::uint64_t ForEachBlock(dump::FileReader& file, std::string_view activity,
                           const std::function<void(const dump::Block&)>& visit) {
  ProgressBar bar;
  std::uint64_t byte_count = 0;
  std::uint64_t total = 0;
  dump::Block block;
  while (const std::uint64_t count = file.ReadBlock(block)) {
    visit(block);
    total += count;
    byte_count += block.size();
    bar.Update(activity, total, file.header().expected_entries, FormatProgress(total, byte_count));
  }
  return total;
}

ExitCode VerifyDumpFile(const GlobalOptions& globals, dump::FileReader& file) {
  const std::uint64_t keys = ForEachBlock(file, "Checking", [](const dump::Block&) {});
  const std::string time = FormatText(
      "{:%FT%TZ}", std::chrono::sys_seconds(std::chrono::seconds(file.header().time_ms / 1000)));
  globals.output().PrintResult(
      FormatText("The dump is intact: {}, from {}.", FormatKeyCount(keys), time),
      {Field::MakeCount("keys", keys), Field::MakeBytes("time", time)});
  return ExitCode::kSuccess;
}

// A block of the dump that is older than the returned Unix time must not replace existing keys.
std::int64_t GetReplaceCutoffMs(const GlobalOptions& globals, const DumpArguments& arguments) {
  if (arguments.if_absent) return INT64_MAX;
  if (arguments.replace) return INT64_MIN;
  // Every write to this daemon is newer than a dump from before its start, as after a reboot.
  // Entries that it adopted from its predecessor can be of any age.
  const v1::StatsResponse stats = ControlClient(globals).GetStats();
  const bool has_only_adopted_entries =
      FindStat(stats, "keys").integer() != 0 && FindStat(stats, "total_writes").integer() == 0;
  if (has_only_adopted_entries) return INT64_MIN;
  // The uptime is rounded down, so this is never later than the daemon's start.
  const auto uptime_s = static_cast<std::int64_t>(FindStat(stats, "uptime_in_seconds").integer());
  return dump::GetWallClockMs() - (uptime_s + 1) * 1000;
}

ExitCode RunLoad(const GlobalOptions& globals, dump::FileReader& file,
                 const DumpArguments& arguments) {
  dump::DumpRestorer loader(globals, file.header().expected_entries);
  const std::int64_t replace_cutoff_ms = GetReplaceCutoffMs(globals, arguments);
  const dump::LoadCounts& counts = loader.counts();
  try {
    ForEachBlock(file, "Loading", [&](const dump::Block& block) {
      loader.Load(block, /*only_if_absent=*/block.time_ms < replace_cutoff_ms);
    });
    loader.Finish();
  } catch (const std::runtime_error& error) {
    loader.Finish();
    throw std::runtime_error(
        FormatText("{} ({} loaded before that)", error.what(), FormatKeyCount(counts.loaded)));
  }
  if (counts.rejected != 0) {
    throw std::runtime_error(FormatText("{} loaded and {} rejected: {}",
                                        FormatKeyCount(counts.loaded), counts.rejected,
                                        counts.first_error_message));
  }
  if (counts.existing != 0 && !arguments.if_absent) {
    PrintWarning(
        FormatText("kept {} that the cache already had, because the dump is older than the "
                   "daemon; add --replace to overwrite them",
                   FormatKeyCount(counts.existing)));
  }
  std::string line = "Loaded " + FormatKeyCount(counts.loaded);
  if (counts.expired != 0) line += FormatText("; {} had expired", counts.expired);
  if (counts.existing != 0) line += FormatText("; the cache already had {}", counts.existing);
  globals.output().PrintResult(line + ".", {Field::MakeCount("loaded_keys", counts.loaded),
                                            Field::MakeCount("expired_keys", counts.expired),
                                            Field::MakeCount("existing_keys", counts.existing)});
  return ExitCode::kSuccess;
}

}  // namespace

void AddDump(Command& program, const GlobalOptions& globals) {
  auto& arguments = program.CreateVariable<DumpArguments>();
  program
      .AddSubcommand("dump", "Save the entries, with TTLs and history, to a file", kOperationGroup)
      .AddArgument("FILE", arguments.file,
                   "The file to create or replace, or - for standard output")
      .AddOption("--prefix", "TEXT", ParseInto(arguments.prefix),
                 "Only keys that start with this text (no wildcards)")
      .SetAction([&] { return RunDump(globals, arguments); });
  program.AddSubcommand("load", "Add the entries of a dump to the cache", kOperationGroup)
      .AddArgument("FILE", arguments.file, "The dump, or - for standard input")
      .AddFlag("--if-absent", arguments.if_absent, "Skip keys that the cache already has")
      .AddFlag("--replace", arguments.replace,
               "Overwrite them, even if they are newer than the dump")
      .AddFlag("--check", arguments.check, "Only verify the file; this needs no daemon")
      .AddConflict("--check", "--if-absent")
      .AddConflict("--check", "--replace")
      .AddConflict("--if-absent", "--replace")
      .SetAction([&] {
        dump::FileReader file(GetFileName(arguments));
        if (arguments.check) return VerifyDumpFile(globals, file);
        return RunLoad(globals, file, arguments);
      });
}

}  // namespace larder::cli
