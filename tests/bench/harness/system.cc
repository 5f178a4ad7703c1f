#include "tests/bench/harness/system.h"

#include <sys/mman.h>
#include <sys/times.h>
#include <sys/utsname.h>

#include <array>
#include <csignal>
#include <ctime>
#include <fstream>
#include <stdexcept>

#include "proto/base/unique_fd.h"
#include "proto/text/format.h"

namespace larder::bench {
namespace {

volatile std::sig_atomic_t interrupted = 0;

cpu_set_t GetCpuAffinity() {
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof cores, &cores) != 0) ThrowErrno("cannot list the cores");
  return cores;
}

}  // namespace

Clock::duration GetCpuTime(pid_t process) {
  clockid_t clock = 0;
  timespec time{};
  if (::clock_getcpuclockid(process, &clock) != 0 || ::clock_gettime(clock, &time) != 0) {
    throw std::runtime_error(FormatText("cannot read the CPU time of process {}", process));
  }
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

Clock::duration GetOtherProcessesCpuTime() {
  std::ifstream stat("/proc/stat");
  std::string label;
  std::array<std::int64_t, 8> ticks{};
  stat >> label;
  for (std::int64_t& field : ticks) stat >> field;
  const auto [user, nice, system, idle, iowait, irq, softirq, steal] = ticks;
  tms own{};
  ::times(&own);
  const std::int64_t others = user + nice + system + steal - own.tms_utime - own.tms_stime -
                              own.tms_cutime - own.tms_cstime;
  return others * (Clock::duration(std::chrono::seconds(1)) / ::sysconf(_SC_CLK_TCK));
}

void PrefaultFreeMemory(std::size_t bytes) {
  void* const memory =
      ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) ThrowErrno("cannot map memory");
  ::madvise(memory, bytes, MADV_HUGEPAGE);
  ::madvise(memory, bytes, MADV_POPULATE_WRITE);
  ::munmap(memory, bytes);
}

int CountUsableCores() {
  const cpu_set_t cores = GetCpuAffinity();
  return CPU_COUNT(&cores);
}

std::string DescribeMachine() {
  utsname system{};
  ::uname(&system);
  std::string processor = system.machine;
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (line.starts_with("model name")) processor = line.substr(line.find(':') + 2);
  }
  return FormatText("{}, {} cores, Linux {}", processor, CountUsableCores(), system.release);
}

SingleCoreAffinity::SingleCoreAffinity() : saved_affinity_(GetCpuAffinity()) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(::sched_getcpu(), &cores);
  if (::sched_setaffinity(0, sizeof cores, &cores) != 0) ThrowErrno("cannot set the CPU affinity");
}

SingleCoreAffinity::~SingleCoreAffinity() {
  ::sched_setaffinity(0, sizeof saved_affinity_, &saved_affinity_);
}

void CatchInterrupts() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { interrupted = 1; });
  std::signal(SIGPIPE, SIG_IGN);
}

void ThrowIfInterrupted() {
  if (interrupted != 0) throw std::runtime_error("interrupted");
}

}  // namespace larder::bench
