#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

namespace larder {

class Engine;

// Runs Store::Maintain in the background, whether or not clients are connected.
class MaintenanceThread {
 public:
  explicit MaintenanceThread(Engine& engine)
      : engine_(engine), thread_([this](const std::stop_token& stop) { Run(stop); }) {}

  // Runs the next batch without waiting for the interval.
  void Wake();
  // Whether the thread finishes a batch within `timeout`.
  bool CheckLiveness(std::chrono::milliseconds timeout);

 private:
  void Run(const std::stop_token& stop);
  // Returns the delay before the next batch.
  std::chrono::microseconds RunBatch();

  Engine& engine_;
  std::uint64_t last_sequence_number_ = 0;
  std::int64_t contended_ms_ = 0;
  std::int64_t reconciled_ms_ = 0;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool woken_ = false;
  std::uint64_t batch_count_ = 0;
  std::jthread thread_;
};

}  // namespace larder
