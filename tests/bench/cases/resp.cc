// Redis's own benchmark, against Redis and against Larder's resp.sock.

#include <array>
#include <stdexcept>

#include "proto/ipc/directory.h"
#include "proto/text/format.h"
#include "tests/bench/cases/cases.h"
#include "tests/bench/stores/server.h"

namespace larder::bench {
namespace {

struct RespCase {
  const char* name;
  const char* command;
  int pipeline;
  double min_ratio;
};

constexpr std::array<RespCase, 4> kRespCases = {{{"resp/get", "get", 1, 1},
                                                 {"resp/set", "set", 1, 1},
                                                 {"resp/get32", "get", 32, 2},
                                                 {"resp/set32", "set", 32, 2}}};

// redis-benchmark takes a request count, not a duration. These counts take about 1 ms.
constexpr std::int64_t kRequestsPerMs = 150;
constexpr std::int64_t kPipelinedRequestsPerMs = 1500;
// Its clock ticks in milliseconds, so it needs longer repeats than the other cases.
constexpr std::int64_t kIntervalsPerRepeat = 8;

struct Server {
  std::string name;
  pid_t pid;
  std::string socket;
  std::vector<double> rates;
  std::vector<double> cpu;
};

// Runs with the tool's default of 50 connections, and returns requests a second.
double RunRedisBenchmark(const Server& server, const RespCase& kind, std::size_t key_count,
                         std::int64_t requests) {
  const std::string csv =
      GetCommandOutput({"redis-benchmark", "-s", server.socket, "--csv", "-t", kind.command, "-P",
                        std::to_string(kind.pipeline), "-r", std::to_string(key_count), "-d",
                        std::to_string(Dataset().value_size), "-n", std::to_string(requests)});
  // The second line is such as "GET","123456.78",...
  const std::size_t field = csv.find("\",\"", csv.find('\n'));
  if (field == std::string::npos) throw std::runtime_error("redis-benchmark printed: " + csv);
  return std::stod(csv.substr(field + 3));
}

}  // namespace

void RunResp(Bench& bench) {
  std::vector<RespCase> cases;
  for (const RespCase& resp_case : kRespCases) {
    if (bench.options().is_selected(resp_case.name, false)) cases.push_back(resp_case);
  }
  if (cases.empty()) return;

  // The tool has key names of its own, so it fills the stores itself: three writes for each key
  // reach 95% of them.
  const std::size_t key_count = bench.ScaleKeys(Dataset().key_count);
  std::vector<Server> servers;
  for (const LoadedStore& store : bench.Load({.key_count = 0,
                                              .memory_limit = 512 * kMebibyte,
                                              .store_names = {kLarder, "redis", "valkey"}})) {
    const std::string address = store.store->GetAddress();
    servers.push_back({store.kind->name, store.store->GetServerPid().value(),
                       store.kind->name == kLarder ? address + "/" + kRespSocketName : address});
    PrintProgress("filling " + store.kind->name + " with redis-benchmark");
    RunRedisBenchmark(servers.back(), kRespCases.back(), key_count,
                      static_cast<std::int64_t>(3 * key_count));
  }

  Table& table =
      bench.report().AddTable("Through redis-benchmark", MetricDirection::kHigherIsBetter,
                              {{"ops_per_second", "requests a second", Unit::kCount},
                               {"server_cpu_ns_per_op", "server CPU each", Unit::kNanoseconds}});
  const std::int64_t ms =
      kIntervalsPerRepeat * (bench.options().interval / std::chrono::milliseconds(1));
  for (const RespCase& resp_case : cases) {
    PrintProgress(resp_case.name);
    const std::int64_t requests =
        ms * (resp_case.pipeline == 1 ? kRequestsPerMs : kPipelinedRequestsPerMs);
    for (int repeat = 0; repeat < bench.options().repeats; ++repeat) {
      for (Server& server : servers) {
        ThrowIfInterrupted();
        const Clock::duration before = GetCpuTime(server.pid);
        server.rates.push_back(RunRedisBenchmark(server, resp_case, key_count, requests));
        server.cpu.push_back(1e9 * ToSeconds(GetCpuTime(server.pid) - before) /
                             static_cast<double>(requests));
      }
    }
    for (Server& server : servers) {
      table.rows.push_back({resp_case.name,
                            server.name,
                            {ComputeMedian(std::exchange(server.rates, {})),
                             ComputeMedian(std::exchange(server.cpu, {}))}});
    }
    bench.report().AddMinTarget(FormatText("{} ÷ Redis", resp_case.name), resp_case.min_ratio,
                                table.ComputeAdvantage(resp_case.name, "redis"));
  }
  bench.Unload();
}

}  // namespace larder::bench
