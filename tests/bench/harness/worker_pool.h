#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proto/base/unique_fd.h"
#include "tests/bench/harness/histogram.h"
#include "tests/bench/harness/system.h"
#include "tests/bench/harness/workload.h"
#include "tests/bench/stores/store.h"
#include "tests/support/child_process.h"

namespace larder::bench {

// How a WorkerPool connects to a store.
struct Endpoint {
  std::string store;
  std::function<std::unique_ptr<Connection>()> connect;
  std::optional<pid_t> server_pid;
};

// One timed run, identical for all processes of a WorkerPool.
struct MeasurementInterval {
  enum class Kind : std::uint8_t { kThroughput, kLatency };

  Kind kind = Kind::kThroughput;
  Clock::duration length{};
  Clock::duration warm_up{};  // Unmeasured work first, to refill the processor's caches.
};

// The counters of one MeasurementInterval.
struct RunStats {
  std::uint64_t measured_operations = 0;
  Histogram latencies;
  // The remaining fields include the warm-up.
  std::uint64_t operations = 0;
  std::uint64_t reads = 0;
  std::uint64_t misses = 0;
  std::uint64_t page_faults = 0;
  Clock::duration client_cpu{};
  Clock::duration server_cpu{};
};

// The processes that run one workload against one store. They sleep but stay connected between
// intervals, so that pools can alternate without faulting their mappings in again.
class WorkerPool {
 public:
  WorkerPool(const Endpoint& endpoint, const Workload& workload, const Trace& trace);

  // Runs in intervals of `step` until the page fault rate is negligible.
  void WarmUp(Clock::duration step);

  void BeginInterval(const MeasurementInterval& interval);
  // Waits for the end of the interval. Throws if a worker failed or read an incorrect result.
  RunStats FinishInterval();
  RunStats Run(const MeasurementInterval& interval) {
    BeginInterval(interval);
    return FinishInterval();
  }

 private:
  void WaitForWorkers();
  Clock::duration GetServerCpuTime() const;

  Endpoint endpoint_;
  // Shared memory, one element per worker. A worker fills its element before it signals done_fd_.
  std::shared_ptr<RunStats> worker_stats_;
  UniqueFd done_fd_;  // An eventfd.
  std::vector<test::ChildProcess> workers_;
  std::uint64_t next_seed_ = 0;
  Clock::duration server_cpu_at_begin_{};
};

}  // namespace larder::bench
