// The clients of the chaos test, and the history that they check every read against.
#pragma once

#include <larder/client.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "proto/base/random.h"

namespace larder::test {

// In memory shared by all workers. Each update is one store, ordered so that the history stays
// consistent wherever a worker is killed.
struct ChaosHistory {
  static constexpr unsigned kWriterCount = 3;
  // The first keys are hot, the last 200 are written once, and the rest are set and deleted.
  static constexpr std::uint32_t kHotKeyCount = 16 * kWriterCount;
  static constexpr std::uint32_t kMutableKeyCount = 4000 * kWriterCount;
  static constexpr std::uint32_t kKeyCount = kMutableKeyCount + 200;

  // A key has one writer at a time, which numbers its writes and deletes 2, 4, 6 and so on.
  struct Key {
    std::atomic<std::uint64_t> started_version;
    // The last version that may leave the key absent. Stored before `started_version`.
    std::atomic<std::uint64_t> removal_version;
    // Raised by an acknowledgement and by any read. No older version may be read afterwards.
    std::atomic<std::uint64_t> min_version;
  };

  // The bounds of a writer's counter, which differ by the increments of unknown outcome.
  struct Counter {
    std::atomic<std::int64_t> min_value;
    std::atomic<std::int64_t> max_value;
  };

  std::array<Key, kKeyCount> keys;
  std::array<Counter, kWriterCount> counters;
  std::atomic<bool> evicting;  // If set, any key may miss, but an evicted value must not reappear.
  std::atomic<bool> draining;  // If set, writers delete their cold keys, to shrink the index.
  std::atomic<std::uint64_t> reads, hits, writes, unknown_outcomes;
};

// Every method throws std::runtime_error on a consistency violation.
class ChaosWorker {
 public:
  ChaosWorker(Client client, ChaosHistory& history, std::uint64_t seed)
      : client_(std::move(client)), history_(history), random_(seed) {}

  void WriteImmutableKeys();
  void WriteRandomKeys(unsigned writer);
  void ReadRandomKeys();
  void ReadAllKeys();

 private:
  // Fills `name` and `value`, which the returned Write references.
  Write BeginWrite(std::uint32_t key, bool remove, std::string& name, std::string& value);
  void FinishWrite(std::uint32_t key, const Result<std::int64_t>& result);
  void IncrementCounter(unsigned writer);
  void CheckKey(std::uint32_t key);
  std::size_t GenerateValueSize();

  Client client_;
  ChaosHistory& history_;
  FastRandom random_;
  std::string value_;
};

}  // namespace larder::test
