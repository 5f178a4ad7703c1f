// The set, del, incr, expire and persist subcommands.
#include <unistd.h>

#include <array>
#include <cstdio>
#include <ranges>

#include "client/cli/commands/commands.h"
#include "client/cli/wildcards.h"
#include "proto/base/limits.h"
#include "proto/base/unique_fd.h"

namespace larder::cli {
namespace {

// An unmet condition is a miss. Any other failure is an error.
template <typename T>
ExitCode ReportWriteResult(const GlobalOptions& globals, std::string_view key,
                           const Result<T>& result) {
  if (result) return ExitCode::kSuccess;
  const auto& [code, message] = result.error();
  if (code == ErrorCode::kExists) return globals.output().ReportUnmetCondition(key, message);
  if (code != ErrorCode::kNotFound) throw std::runtime_error(message);
  return globals.output().ReportMiss(key, message);
}

std::string ReadValueFromInput() {
  if (::isatty(STDIN_FILENO) == 1) std::fputs("Type the value, then Ctrl-D:\n", stderr);
  std::string value;
  std::array<char, 1 << 16> buffer;
  while (std::feof(stdin) == 0) {
    const std::size_t size = std::fread(buffer.data(), 1, buffer.size(), stdin);
    if (std::ferror(stdin) != 0) ThrowErrno("cannot read the value from standard input");
    if (value.size() + size > kMaxValueBytes) {
      throw std::runtime_error("the input is longer than " + FormatSize(kMaxValueBytes) +
                               ", the limit for a value; split it over several keys");
    }
    value.append(buffer.data(), size);
  }
  return value;
}

}  // namespace

void AddSet(Command& program, const GlobalOptions& globals) {
  struct Arguments {
    std::string key;
    std::optional<std::string> value;
    SetOptions options;
    bool if_absent = false;
    bool if_present = false;
  };
  auto& set = program.CreateVariable<Arguments>();
  program.AddSubcommand("set", "Store a value", kEntryGroup)
      .AddArgument("KEY", set.key, "The key to write")
      .AddOptionalArgument("VALUE", set.value, "The value (default: all of standard input)")
      .AddOption("--ttl", "DURATION", ParseInto(set.options.ttl, ParseDuration),
                 "Expire after this long (default: never)")
      .AddFlag("--keep-ttl", set.options.keep_ttl, "Keep the deadline that the key has now")
      .AddFlag("--if-absent", set.if_absent, "Only create the key")
      .AddFlag("--if-present", set.if_present, "Only replace the key")
      .AddConflict("--ttl", "--keep-ttl")
      .AddConflict("--if-absent", "--if-present")
      .SetAction([&] {
        if (set.if_absent) set.options.only_if = OnlyIf::kAbsent;
        if (set.if_present) set.options.only_if = OnlyIf::kPresent;
        Client cache = globals.OpenReadWrite();  // First, so that a failure consumes no input.
        if (!set.value) set.value = ReadValueFromInput();
        return ReportWriteResult(globals, set.key, cache.Set(set.key, *set.value, set.options));
      });
}

void AddDelete(Command& program, const GlobalOptions& globals) {
  auto& keys = program.CreateVariable<std::vector<std::string>>();
  program.AddSubcommand("del", "Delete keys, and print how many were present", kEntryGroup)
      .AddArgumentList("KEY", keys, "The keys to delete")
      .SetAction([&] {
        const std::vector<Write> writes(std::from_range,
                                        std::views::transform(keys, Write::Delete));
        std::uint64_t deleted = 0;
        const auto results = globals.OpenReadWrite().Apply(writes);
        for (std::size_t index = 0; index < keys.size(); ++index) {
          if (GetValueOrThrow(results[index]) == 0) {
            DiagnoseMissingKey(keys[index]);
          } else {
            ++deleted;
          }
        }
        globals.output().PrintResult(Field::MakeCount("deleted_keys", deleted));
        return deleted > 0 ? ExitCode::kSuccess : ExitCode::kMiss;
      });
}

void AddIncrement(Command& program, const GlobalOptions& globals) {
  struct Arguments {
    std::string key;
    std::optional<std::string> delta;
    IncrementOptions options;
  };
  auto& incr = program.CreateVariable<Arguments>();
  program.AddSubcommand("incr", "Add to a counter, and print the sum", kEntryGroup)
      .AddArgument("KEY", incr.key, "The counter")
      .AddOptionalArgument("DELTA", incr.delta, "The increment; may be negative (default: 1)")
      .AddOption("--initial", "N", ParseInto(incr.options.initial, ParseInteger),
                 "The initial value of an absent key (default: 0)")
      .AddOption("--ttl", "DURATION", ParseInto(incr.options.ttl, ParseDuration),
                 "If this creates the key, expire it after this long")
      .AddFlag("--if-present", incr.options.only_if_present, "Do not create the key")
      .SetAction([&] {
        const std::int64_t delta = incr.delta ? ParseInteger(*incr.delta) : 1;
        const auto sum = globals.OpenReadWrite().Increment(incr.key, delta, incr.options);
        if (sum) globals.output().PrintResult({"value", *sum});
        return ReportWriteResult(globals, incr.key, sum);
      });
}

void AddExpireAndPersist(Command& program, const GlobalOptions& globals) {
  auto& key = program.CreateVariable<std::string>();
  auto& duration = program.CreateVariable<std::string>();
  program.AddSubcommand("expire", "Give a key a new time to live", kEntryGroup)
      .AddArgument("KEY", key, "The key to change")
      .AddArgument("DURATION", duration, "The new TTL")
      .SetAction([&] {
        const std::chrono::milliseconds ttl = ParseDuration(duration);
        return ReportWriteResult(globals, key, globals.OpenReadWrite().Expire(key, ttl));
      });
  program.AddSubcommand("persist", "Remove a key's time to live", kEntryGroup)
      .AddArgument("KEY", key, "The key to change")
      .SetAction(
          [&] { return ReportWriteResult(globals, key, globals.OpenReadWrite().Persist(key)); });
}

}  // namespace larder::cli
