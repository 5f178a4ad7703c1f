#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tests/daemon/frontends/upstream/host.h"

namespace larder::test {

// Runs continuous writes and reads of the same keys on two hosts, and records every operation. Each
// key is written by one host, with increasing versions.
class HistoryChecker {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr std::size_t kHostCount = 2;

  // `keys.size()` must be even.
  HistoryChecker(const std::array<Host*, kHostCount>& hosts, std::vector<std::string> keys);
  ~HistoryChecker() { Stop(); }

  // Runs `action`, which must delete every key upstream.
  void RecordDeleteAll(const std::function<void()>& action);
  // Runs `action` while no write is in flight.
  void RunBetweenWrites(const std::function<void()>& action);
  // Waits until both hosts read, for every key, a version written after this call.
  [[nodiscard]] bool WaitForProgress();

  // Stops the threads, and describes the first reads of a value that was never written, was
  // overwritten more than `max_stale` earlier, or was overwritten by the reader's own host.
  std::string FindViolations(Clock::duration max_stale);

 private:
  static constexpr std::size_t kNoHost = kHostCount;
  static constexpr std::uint64_t kAbsent = 0;

  struct Event {
    std::size_t host;
    std::uint64_t version;
    Clock::time_point start;
    Clock::time_point end;  // time_point::max() for a write whose outcome is unknown.
  };
  struct KeyHistory {
    std::string name;
    std::vector<Event> writes;
    std::vector<Event> reads;
    std::array<std::uint64_t, kHostCount> last_read_versions{};
  };

  void RunWriter(Client& client, std::size_t host);
  void RunReader(const Client& client, std::size_t host, KeyHistory& key);
  void Stop();
  static bool IsPossibleSource(const KeyHistory& key, const Event& write, const Event& read,
                               Clock::duration max_stale);

  std::mutex mutex_;  // Guards the keys' records.
  std::vector<KeyHistory> keys_;
  std::array<std::mutex, kHostCount> write_mutexes_;
  std::atomic<std::uint64_t> last_version_{kAbsent};
  std::atomic<bool> stopping_{false};
  std::vector<std::thread> threads_;
};

}  // namespace larder::test
