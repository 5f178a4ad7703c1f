// Overrides libc's wall clock functions in the programs that link this file.
#include <dlfcn.h>
#include <sys/time.h>

#include <ctime>

#include "tests/faults/harness/fault_plan.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
#pragma GCC visibility push(default)

extern "C" int clock_gettime(clockid_t clock, timespec* now) noexcept {
  static const auto real =
      reinterpret_cast<int (*)(clockid_t, timespec*)>(::dlsym(RTLD_NEXT, "clock_gettime"));
  const int result = real(clock, now);
  if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE || clock == CLOCK_TAI) {
    now->tv_sec += larder::test::FaultPlan::GetForProcess().wall_clock_offset();
  }
  return result;
}

extern "C" int gettimeofday(timeval* now, void* /*zone*/) noexcept {
  timespec spec{};
  const int result = clock_gettime(CLOCK_REALTIME, &spec);
  *now = {spec.tv_sec, spec.tv_nsec / 1000};
  return result;
}

extern "C" time_t time(time_t* result) noexcept {
  timespec spec{};
  clock_gettime(CLOCK_REALTIME, &spec);
  if (result != nullptr) *result = spec.tv_sec;
  return spec.tv_sec;
}

#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
