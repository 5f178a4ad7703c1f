// The get, exists, ttl and scan subcommands, which read shared memory directly.
#include "client/cli/commands/commands.h"
#include "client/cli/wildcards.h"

namespace larder::cli {
namespace {

// An unavailable upstream is an error, not a miss.
void ThrowIfReadFailed(const Client& cache) {
  if (const std::optional<Error> error = cache.ReadError())
    throw std::runtime_error(error->message);
}

ExitCode RunGet(const GlobalOptions& globals, const std::string& key) {
  const Client cache = globals.OpenReadOnly();
  std::string value;
  if (!cache.Get(key, value)) {
    ThrowIfReadFailed(cache);
    return globals.output().ReportMiss(key);
  }
  if (globals.json) {
    globals.output().PrintRecord({Field::MakeBytes("key", key), Field::MakeBytes("value", value)});
  } else if (IsOutputTerminal()) {
    Print(Escape(value) + "\n");
  } else {
    Print(value);
  }
  return ExitCode::kSuccess;
}

ExitCode RunExists(const GlobalOptions& globals, const std::string& key) {
  const Client cache = globals.OpenReadOnly();
  const bool exists = cache.Exists(key);
  if (!exists) {
    ThrowIfReadFailed(cache);
    DiagnoseMissingKey(key);
  }
  globals.output().PrintResult(Field::MakeBoolean("exists", exists));
  return exists ? ExitCode::kSuccess : ExitCode::kMiss;
}

ExitCode RunTtl(const GlobalOptions& globals, const std::string& key) {
  const Client cache = globals.OpenReadOnly();
  std::optional<std::chrono::milliseconds> ttl = cache.Ttl(key);
  if (!ttl) {
    ThrowIfReadFailed(cache);
    return globals.output().ReportMiss(key);
  }
  if (ttl == Client::kNoExpiry) ttl.reset();
  globals.output().PrintResult(Field::MakeDuration("ttl", ttl));
  return ExitCode::kSuccess;
}

struct ScanArguments {
  std::optional<std::string> prefix;
  std::optional<std::int64_t> limit;
  bool null_terminated = false;
};

// Keys are printed as they are found, so that a large cache needs no memory here.
ExitCode RunScan(const GlobalOptions& globals, const ScanArguments& arguments) {
  const Client cache = globals.OpenReadOnly();
  std::int64_t count = 0;
  std::int64_t omitted_count = 0;
  const char terminator = arguments.null_terminated ? '\0' : '\n';
  cache.Scan(arguments.prefix.value_or(""), [&](std::string_view key) {
    if (globals.json) {
      Print((count == 0 ? "[" : ",\n ") + ToJson({Field::MakeBytes("key", key)}));
    } else if (IsOutputTerminal()) {
      Print(Escape(key) + "\n");
    } else if (key.contains(terminator)) {
      // The next program would read it as several keys, and might delete those.
      ++omitted_count;
      return true;
    } else {
      Print(std::string(key) + terminator);
    }
    return ++count != arguments.limit;
  });
  if (globals.json && count != 0) Print("]\n");
  ThrowIfReadFailed(cache);
  if (omitted_count != 0) {
    throw std::runtime_error(
        FormatText("omitted the keys that contain {} ({} in all); list them with {}",
                   arguments.null_terminated ? "a NUL" : "a newline", omitted_count,
                   arguments.null_terminated ? "--json" : "-0 or --json"));
  }
  if (count == 0) {
    DiagnoseUnmatchedPrefix(arguments.prefix.value_or(""));
    if (globals.json) Print("[]\n");
  }
  return ExitCode::kSuccess;
}

}  // namespace

void AddReads(Command& program, const GlobalOptions& globals) {
  auto& key = program.CreateVariable<std::string>();
  program
      .AddSubcommand("get", "Print a value: its exact bytes, or escaped on a terminal", kEntryGroup)
      .AddArgument("KEY", key, "The key to read")
      .SetAction([&] { return RunGet(globals, key); });
  program.AddSubcommand("exists", "Tell whether a key is present", kEntryGroup)
      .AddArgument("KEY", key, "The key to look up")
      .SetAction([&] { return RunExists(globals, key); });
  program.AddSubcommand("ttl", "Print the time until a key expires, or none", kEntryGroup)
      .AddArgument("KEY", key, "The key to look up")
      .SetAction([&] { return RunTtl(globals, key); });

  auto& scan = program.CreateVariable<ScanArguments>();
  program.AddSubcommand("scan", "List keys, in no particular order", kEntryGroup)
      .AddOptionalArgument("PREFIX", scan.prefix,
                           "Only keys that start with this text (no wildcards)")
      .AddOption("--limit", "N", ParseInto(scan.limit, ParsePositiveInteger), "Stop after N keys")
      .AddFlag("-0,--null", scan.null_terminated, "End each key with a NUL, for xargs -0")
      .SetAction([&] { return RunScan(globals, scan); });
}

}  // namespace larder::cli
