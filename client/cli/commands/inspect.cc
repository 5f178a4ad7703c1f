#include "client/cli/commands/commands.h"
#include "client/cli/control.h"

namespace larder::cli {
namespace {

template <typename T>
std::optional<T> MakeOptional(bool present, std::uint64_t value) {
  return present ? std::optional(T(value)) : std::nullopt;
}

ExitCode RunInspect(const GlobalOptions& globals, const std::string& key) {
  using std::chrono::milliseconds;
  v1::InspectKeyRequest request;
  request.set_key(key);
  const auto entry = ControlClient(globals).TryCall(&ControlStub::InspectKey, request);
  if (!entry) return globals.output().ReportMiss(key);
  globals.output().PrintRecord({
      Field::MakeBytes("key", key),
      Field::MakeSize("value_bytes", entry->value_bytes()),
      Field::MakeSize("memory_bytes", entry->memory_bytes()),
      Field::MakeDuration("ttl", MakeOptional<milliseconds>(entry->has_ttl_ms(), entry->ttl_ms())),
      Field::MakeDuration("idle",
                          MakeOptional<milliseconds>(entry->has_idle_ms(), entry->idle_ms())),
      Field::MakeCount("frequency",
                       MakeOptional<std::uint64_t>(entry->has_frequency(), entry->frequency())),
  });
  return ExitCode::kSuccess;
}

}  // namespace

void AddInspect(Command& program, const GlobalOptions& globals) {
  auto& key = program.CreateVariable<std::string>();
  program.AddSubcommand("inspect", "Show a key's size, TTL and access history", kEntryGroup)
      .AddArgument("KEY", key, "The key; inspecting it does not count as an access")
      .SetAction([&] { return RunInspect(globals, key); });
}

}  // namespace larder::cli
