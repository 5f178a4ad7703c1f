// Fault injection state of one process that was built with LARDER_FAULT_POINTS.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace larder::test {

// Holds the path of a FaultPlan file, through which a test controls a running daemon.
inline constexpr const char* kFaultPlanVariable = "LARDER_FAULT_PLAN";

class FaultPlan {
 public:
  // Pseudo-signal for Arm: the calling thread blocks forever, and the others keep running.
  static constexpr int kHang = 0;

  // Returns the shared plan if kFaultPlanVariable was set at start-up, otherwise a private one.
  static FaultPlan& GetForProcess();

  // Raises `signal` (SIGKILL or SIGSTOP) the `occurrence`th time that `point` is reached.
  void Arm(std::string_view point, int signal, std::int64_t occurrence = 1);
  void Disarm() { countdown_ = 0; }
  bool fired() const { return fired_; }
  void HandleFaultPoint(std::string_view point);

  // Offsets the wall clock for this process only.
  void StepWallClock(std::int64_t seconds) { wall_clock_offset_ += seconds; }
  std::int64_t wall_clock_offset() const { return wall_clock_offset_; }

 private:
  std::array<char, 32> point_{};
  int signal_ = 0;
  // Stored after point_ and signal_, and loaded before them. Zero or less while disarmed.
  std::atomic<std::int64_t> countdown_{0};
  std::atomic<bool> fired_{false};
  std::atomic<std::int64_t> wall_clock_offset_{0};
};

}  // namespace larder::test
