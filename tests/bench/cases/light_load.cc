// Light load: idle servers, and 1,000 writes per second.
#include <thread>

#include "tests/bench/cases/cases.h"

namespace larder::bench {
namespace {

constexpr const char* kPaced = "set/1M/uniform/paced";
constexpr const char* kIdle = "idle/1M";
constexpr std::size_t kServerCpuColumn = 3;

struct PacedWriter {
  Endpoint endpoint;
  WorkerPool pool;
  Histogram latencies;
  std::vector<double> server_cpu;
  std::vector<double> total_cpu;
};

void RunPacedWrites(Bench& bench, Table& table) {
  const Dataset dataset;
  const Workload workload{.pattern = {.key_count = dataset.key_count, .write_percent = 100},
                          .value_size = dataset.value_size,
                          .calls_per_millisecond = 1};
  const std::vector<LoadedStore>& stores = bench.Load(dataset);
  PrintProgress(kPaced);
  std::vector<PacedWriter> writers;
  for (const LoadedStore& store : stores) {
    writers.push_back({store.endpoint(), bench.StartWorkers(store.endpoint(), workload)});
    writers.back().pool.WarmUp(bench.options().interval / 2);
  }
  const Clock::duration length = 4 * bench.options().interval;
  for (int repeat = 0; repeat < bench.options().repeats; ++repeat) {
    for (PacedWriter& writer : writers) {
      const RunStats stats = writer.pool.Run({MeasurementInterval::Kind::kLatency, length});
      writer.latencies.Merge(stats.latencies);
      writer.server_cpu.push_back(ComputeCpuPercent(stats.server_cpu, length));
      writer.total_cpu.push_back(ComputeCpuPercent(stats.server_cpu + stats.client_cpu, length));
    }
  }
  for (const PacedWriter& writer : writers) {
    const Histogram& latencies = writer.latencies;
    table.rows.push_back(
        {kPaced,
         writer.endpoint.store,
         {latencies.GetQuantile(0.5), latencies.GetQuantile(0.99), latencies.GetQuantile(0.999),
          writer.endpoint.server_pid ? ComputeMedian(writer.server_cpu) : kNotMeasured,
          ComputeMedian(writer.total_cpu)}});
  }
}

struct IdleServer {
  Endpoint endpoint;
  std::unique_ptr<Connection> client;
  Clock::duration cpu_before;
};

// Measures all servers concurrently, each with one idle client.
void RunIdle(Bench& bench, Table& table) {
  const std::vector<LoadedStore>& stores = bench.Load({});
  PrintProgress(kIdle);
  std::vector<IdleServer> servers;
  for (const LoadedStore& store : stores) {
    const Endpoint endpoint = store.endpoint();
    if (endpoint.server_pid) servers.push_back({endpoint, endpoint.connect()});
  }
  const Clock::duration length = 15 * bench.options().repeats * bench.options().interval;
  std::this_thread::sleep_for(length / 8);
  for (IdleServer& server : servers)
    server.cpu_before = GetCpuTime(server.endpoint.server_pid.value());
  std::this_thread::sleep_for(length);
  for (const IdleServer& server : servers) {
    const Clock::duration cpu = GetCpuTime(server.endpoint.server_pid.value()) - server.cpu_before;
    table.rows.push_back({kIdle, server.endpoint.store, {ComputeCpuPercent(cpu, length)}});
  }
}

}  // namespace

void RunLightLoad(Bench& bench) {
  Report& report = bench.report();
  Table& paced = report.AddTable("1,000 writes a second", MetricDirection::kLowerIsBetter,
                                 {{"p50_ns", "p50", Unit::kNanoseconds},
                                  {"p99_ns", "p99", Unit::kNanoseconds},
                                  {"p999_ns", "p99.9", Unit::kNanoseconds},
                                  {"server_cpu_percent", "server CPU", Unit::kPercent},
                                  {"cpu_percent", "with client", Unit::kPercent}});
  Table& idle = report.AddTable("Idle", MetricDirection::kLowerIsBetter,
                                {{"server_cpu_percent", "server CPU", Unit::kPercent}});
  if (bench.options().is_selected(kPaced, true)) RunPacedWrites(bench, paced);
  if (bench.options().is_selected(kIdle, true)) RunIdle(bench, idle);

  report.AddMinTarget(std::string(kPaced) + ": Redis's p50 ÷ ours", 1.5,
                      paced.ComputeAdvantage(kPaced, "redis"));
  report.AddMaxTarget(std::string(kPaced) + ": daemon CPU", 5,
                      paced.GetMetric(kPaced, kLarder, kServerCpuColumn), Unit::kPercent);
  report.AddMaxTarget(std::string(kIdle) + ": daemon CPU", 0.5, idle.GetMetric(kIdle, kLarder),
                      Unit::kPercent);
}

}  // namespace larder::bench
