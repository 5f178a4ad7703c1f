// `larder dump` and `larder load` beside `redis-cli --pipe`, each timed as a whole command.
#include <fcntl.h>

#include <algorithm>
#include <fstream>
#include <stdexcept>

#include "proto/text/format.h"
#include "tests/bench/cases/cases.h"
#include "tests/bench/harness/data.h"
#include "tests/bench/stores/server.h"

namespace larder::bench {
namespace {

constexpr const char* kDumpCaseName = "dump/1M";
constexpr const char* kLoadCaseName = "load/1M";
constexpr const char* kRedis = "redis";

// Plain SETs, without the TTLs and access history that Larder's dump includes.
void WriteRedisCommands(const std::filesystem::path& path, std::size_t key_count,
                        std::size_t size) {
  std::ofstream file(path, std::ios::binary);
  ValueGenerator values(size);
  for (KeyId id = 0; id < key_count; ++id) {
    file << FormatText("*3\r\n$3\r\nSET\r\n${}\r\n{}\r\n${}\r\n{}\r\n", Key::kSize, Key(id).view(),
                       size, values.Generate(id));
  }
  if (!file.flush()) ThrowErrno("cannot write " + path.string());
}

double TimeCommand(std::vector<std::string> command, std::size_t memory,
                   const std::string& input = "/dev/null") {
  ThrowIfInterrupted();
  const UniqueFd file(::open(input.c_str(), O_RDONLY | O_CLOEXEC));
  // Flushes `input` first, so that its writeback does not compete with the command.
  ::fdatasync(file.get());
  // Starts a shell in advance, since forking this large process would add tens of milliseconds.
  command.insert(command.begin(),
                 {"sh", "-c", R"(echo ready; read -r go; exec "$@" <"$0")", input});
  test::ChildProcess child = test::ChildProcess::Spawn(command);
  if (!child.WaitForOutput("ready"))
    throw std::runtime_error("cannot start sh: " + child.GetErrors());
  PrefaultFreeMemory(memory);
  const Clock::time_point start = Clock::now();
  child.WriteInput("\n");
  if (child.Wait() != 0) throw std::runtime_error("a timed command failed: " + child.GetErrors());
  return 1e9 * ToSeconds(Clock::now() - start);
}

void CheckLoaded(const StoreKind& kind, Store& store, std::size_t key_count, std::size_t size) {
  constexpr KeyId kStride = 997;
  bool complete = store.GetOccupancy()->key_count == key_count;
  const std::unique_ptr<Connection> connection = kind.connect(store.GetAddress());
  const ValueGenerator values(size);
  std::string value;
  for (KeyId id = 0; complete && id < key_count; id += kStride) {
    complete = connection->Get(Key(id).view(), value) && values.CheckAllBytes(id, value);
  }
  if (!complete) throw std::runtime_error(kind.name + " did not load the expected entries");
}

void MeasureDumpAndLoad(Bench& bench, Table& table, bool dump_selected, bool load_selected) {
  const Dataset dataset{.store_names = {kLarder}};
  const std::vector<LoadedStore>& sources = bench.Load(dataset);
  if (sources.empty()) return;
  PrintProgress("dump and load");
  const std::vector<StoreKind>& kinds = bench.options().stores;
  const auto redis = std::ranges::find(kinds, kRedis, &StoreKind::name);
  const std::size_t key_count = bench.ScaleKeys(dataset.key_count);
  const StoreSettings settings{.memory = bench.ScaleMemory(512 * kMebibyte),
                               .policy = dataset.policy};
  const test::TempDir temp_dir;
  const std::string dump = temp_dir.path() / "cache.dump";
  const std::string commands = temp_dir.path() / "commands.resp";
  if (redis != kinds.end()) WriteRedisCommands(commands, key_count, dataset.value_size);

  const std::string larder = test::GetProgramPath("larder");
  std::vector<double> dump_times;
  std::vector<double> load_times;
  std::vector<double> pipe_times;
  for (int repeat = 0; repeat < bench.options().repeats; ++repeat) {
    std::filesystem::remove(dump);
    dump_times.push_back(TimeCommand(
        {larder, "--dir", sources[0].store->GetAddress(), "dump", dump}, settings.memory));
    std::unique_ptr<Store> destination = sources[0].kind->start(sources[0].kind->program, settings);
    load_times.push_back(
        TimeCommand({larder, "--dir", destination->GetAddress(), "load", dump}, settings.memory));
    CheckLoaded(*sources[0].kind, *destination, key_count, dataset.value_size);
    if (redis == kinds.end()) continue;
    destination = redis->start(redis->program, settings);
    pipe_times.push_back(TimeCommand({"redis-cli", "-s", destination->GetAddress(), "--pipe"},
                                     settings.memory, commands));
    CheckLoaded(*redis, *destination, key_count, dataset.value_size);
  }
  const auto add_row = [&](const char* name, const char* store, const std::vector<double>& times) {
    if (!times.empty())
      table.rows.push_back({name, store, {ComputeMedian(times), std::ranges::max(times)}});
  };
  if (dump_selected) {
    add_row(kDumpCaseName, kLarder, dump_times);
    add_row(kDumpCaseName, kRedis, pipe_times);
  }
  if (load_selected) {
    add_row(kLoadCaseName, kLarder, load_times);
    add_row(kLoadCaseName, kRedis, pipe_times);
  }
}

}  // namespace

void RunDump(Bench& bench) {
  Table& table = bench.report().AddTable(
      "Dump and load, each beside loading Redis with redis-cli --pipe",
      MetricDirection::kLowerIsBetter,
      {{"p50_ns", "p50", Unit::kNanoseconds}, {"max_ns", "worst", Unit::kNanoseconds}});
  const bool dump_selected = bench.options().is_selected(kDumpCaseName, true);
  const bool load_selected = bench.options().is_selected(kLoadCaseName, true);
  if (dump_selected || load_selected)
    MeasureDumpAndLoad(bench, table, dump_selected, load_selected);
  for (const char* name : {kDumpCaseName, kLoadCaseName}) {
    bench.report().AddMinTarget(FormatText("{} over redis-cli --pipe", name), 4,
                                table.ComputeAdvantage(name, kRedis));
  }
}

}  // namespace larder::bench
