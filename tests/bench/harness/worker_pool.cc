#include "tests/bench/harness/worker_pool.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <stdexcept>

#include "tests/bench/harness/driver.h"

namespace larder::bench {
namespace {

using namespace std::chrono_literals;

// A worker reads these from its standard input.
struct WorkerCommand {
  MeasurementInterval::Kind kind;
  Clock::time_point start;
  Clock::time_point end;
  std::uint64_t seed;
};

std::shared_ptr<RunStats> MapWorkerStats(std::size_t count) {
  const std::size_t size = count * sizeof(RunStats);
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) ThrowErrno("cannot map memory for results");
  return {static_cast<RunStats*>(memory), [size](RunStats* stats) { ::munmap(stats, size); }};
}

std::uint64_t GetPageFaultCount() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

void ExecuteWorkerCommand(const WorkerCommand& command, Driver& driver, RunStats& stats) {
  stats = {};
  const std::uint64_t operations = driver.operations();
  const std::uint64_t reads = driver.reads();
  const std::uint64_t misses = driver.misses();
  const std::uint64_t page_faults = GetPageFaultCount();
  const Clock::duration cpu = GetCpuTime(::getpid());

  driver.Seek(command.seed);
  driver.CountUntil(command.start);
  stats.measured_operations = command.kind == MeasurementInterval::Kind::kThroughput
                                  ? driver.CountUntil(command.end)
                                  : driver.TimeUntil(command.end, stats.latencies);

  stats.client_cpu = GetCpuTime(::getpid()) - cpu;
  stats.page_faults = GetPageFaultCount() - page_faults;
  stats.operations = driver.operations() - operations;
  stats.reads = driver.reads() - reads;
  stats.misses = driver.misses() - misses;
}

}  // namespace

WorkerPool::WorkerPool(const Endpoint& endpoint, const Workload& workload, const Trace& trace)
    : endpoint_(endpoint),
      worker_stats_(MapWorkerStats(workload.process_count)),
      done_fd_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!done_fd_) ThrowErrno("cannot create an eventfd");
  for (std::size_t i = 0; i < workload.process_count; ++i) {
    workers_.push_back(test::ChildProcess::Fork([&] {
      const std::unique_ptr<Connection> connection = endpoint.connect();
      Driver driver(*connection, workload, trace);
      while (true) {
        ::eventfd_write(done_fd_.get(), 1);
        WorkerCommand command{};
        if (::recv(STDIN_FILENO, &command, sizeof command, MSG_WAITALL) != sizeof command) return 0;
        ExecuteWorkerCommand(command, driver, worker_stats_.get()[i]);
      }
    }));
  }
  WaitForWorkers();
}

void WorkerPool::WarmUp(Clock::duration step) {
  // At a few microseconds each, faults this far apart cost about 1%.
  constexpr Clock::duration kCpuPerFault = 500us;
  const Clock::time_point deadline = Clock::now() + 100 * step;
  while (Clock::now() < deadline) {
    const RunStats stats = Run({.length = step});
    if (stats.operations > 0 && stats.page_faults * kCpuPerFault < stats.client_cpu) return;
  }
}

void WorkerPool::BeginInterval(const MeasurementInterval& interval) {
  server_cpu_at_begin_ = GetServerCpuTime();
  const Clock::time_point start = Clock::now() + interval.warm_up;
  for (test::ChildProcess& worker : workers_) {
    const WorkerCommand command{interval.kind, start, start + interval.length, next_seed_++};
    worker.WriteInput({reinterpret_cast<const char*>(&command), sizeof command});
  }
}

RunStats WorkerPool::FinishInterval() {
  WaitForWorkers();
  RunStats total{.server_cpu = GetServerCpuTime() - server_cpu_at_begin_};
  for (const RunStats& stats : std::span(worker_stats_.get(), workers_.size())) {
    total.measured_operations += stats.measured_operations;
    total.latencies.Merge(stats.latencies);
    total.operations += stats.operations;
    total.reads += stats.reads;
    total.misses += stats.misses;
    total.page_faults += stats.page_faults;
    total.client_cpu += stats.client_cpu;
  }
  return total;
}

void WorkerPool::WaitForWorkers() {
  constexpr int kCheckEveryMs = 250;
  const Clock::time_point deadline = Clock::now() + test::kTestTimeout;
  for (std::size_t done_count = 0; done_count < workers_.size();) {
    pollfd event{.fd = done_fd_.get(), .events = POLLIN};
    ::poll(&event, 1, kCheckEveryMs);
    ThrowIfInterrupted();
    if (eventfd_t count = 0; ::eventfd_read(done_fd_.get(), &count) == 0) {
      done_count += count;
      continue;
    }
    for (test::ChildProcess& worker : workers_) {
      if (const std::optional<int> status = worker.Wait({})) {
        throw std::runtime_error("a client of " + endpoint_.store + " exited with status " +
                                 std::to_string(*status) + ": " + worker.GetErrors());
      }
    }
    if (Clock::now() > deadline) throw std::runtime_error(endpoint_.store + " timed out");
  }
}

Clock::duration WorkerPool::GetServerCpuTime() const {
  return endpoint_.server_pid ? GetCpuTime(*endpoint_.server_pid) : Clock::duration();
}

}  // namespace larder::bench
