// Operating system utilities for the benchmark: clocks, CPU affinity and signals.
#pragma once

#include <sched.h>
#include <sys/types.h>

#include <chrono>
#include <string>

namespace larder::bench {

using Clock = std::chrono::steady_clock;

inline double ToSeconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

inline double ComputeCpuPercent(Clock::duration cpu, Clock::duration elapsed) {
  return 100 * ToSeconds(cpu) / ToSeconds(elapsed);
}

// The user and system time of all threads of a process.
Clock::duration GetCpuTime(pid_t process);

// Returns the machine's CPU time, including steal time, minus that of this process and its reaped
// children. Only differences are meaningful.
Clock::duration GetOtherProcessesCpuTime();

// Faults in and frees `bytes` of memory. A hypervisor reclaims guest memory that is free for a few
// seconds, and the next access then costs about 2 ms per megabyte.
void PrefaultFreeMemory(std::size_t bytes);

int CountUsableCores();

// Processor, cores and kernel.
std::string DescribeMachine();

// Pins this process, and the children that it starts, to one core until destruction.
class SingleCoreAffinity {
 public:
  SingleCoreAffinity();
  SingleCoreAffinity(const SingleCoreAffinity&) = delete;
  SingleCoreAffinity& operator=(const SingleCoreAffinity&) = delete;
  ~SingleCoreAffinity();

 private:
  cpu_set_t saved_affinity_;
};

// Turns SIGINT and SIGTERM into an exception from ThrowIfInterrupted, so that destructors stop the
// servers and free their memory.
void CatchInterrupts();
void ThrowIfInterrupted();

}  // namespace larder::bench
