#include "tests/faults/harness/fault_plan.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "proto/base/fault_point.h"
#include "proto/base/unique_fd.h"

namespace larder {
namespace test {
namespace {

constinit FaultPlan private_plan;
// Constant-initialized, because libraries read the clock while they are loaded.
constinit FaultPlan* own_plan = &private_plan;

[[gnu::constructor]] void MapSharedPlan() {
  const char* path = std::getenv(kFaultPlanVariable);
  if (path == nullptr) return;
  const UniqueFd file(::open(path, O_RDWR | O_CLOEXEC));
  void* plan =
      ::mmap(nullptr, sizeof(FaultPlan), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (plan == MAP_FAILED) ThrowErrno(std::string("cannot map ") + path);
  own_plan = static_cast<FaultPlan*>(plan);
}

// The estimator thread runs simulated stores, which must not trigger faults.
bool IsEstimatorThread() {
  std::array<char, 16> name{};
  ::pthread_getname_np(::pthread_self(), name.data(), name.size());
  return std::string_view(name.data()) == "estimator";
}

}  // namespace

FaultPlan& FaultPlan::GetForProcess() { return *own_plan; }

void FaultPlan::Arm(std::string_view point, int signal, std::int64_t occurrence) {
  Disarm();
  point_ = {};
  point.copy(point_.data(), point_.size() - 1);
  signal_ = signal;
  fired_ = false;
  countdown_ = occurrence;
}

void FaultPlan::HandleFaultPoint(std::string_view point) {
  if (countdown_ <= 0 || point != point_.data() || IsEstimatorThread() ||
      countdown_.fetch_sub(1) != 1)
    return;
  fired_ = true;
  while (signal_ == kHang) ::pause();
  std::raise(signal_);
}

}  // namespace test

void HitFaultPoint(std::string_view name) {
  test::FaultPlan::GetForProcess().HandleFaultPoint(name);
}

}  // namespace larder
