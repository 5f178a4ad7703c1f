#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "daemon/store/store.h"

namespace larder::test {

// A Store on a private segment, with a manual clock.
class TestStore {
 public:
  static constexpr std::size_t kValueBytes = 100;

  TestStore(std::string_view policy, std::uint64_t maxmemory);

  Store* operator->() { return &*store_; }

  // Also applies changes to settings().
  void SetPolicy(std::string_view policy);
  EvictionSettings& settings() { return settings_; }

  // Advances in `step_count` equal steps, because a running daemon updates its clock frequently.
  void AdvanceTime(std::chrono::milliseconds duration, int step_count = 1);
  // Stops cleanly, and opens a new store on the same segment.
  void Restart(std::chrono::milliseconds downtime);

  Status Set(std::uint64_t key, const WriteOptions& options = {}, std::size_t size = kValueBytes);
  // Sets the keys in [first, end). Throws if a write is rejected.
  void Fill(std::uint64_t first, std::uint64_t end, const WriteOptions& options = {});
  bool Get(std::uint64_t key);
  // Calls Get, and Set after a miss. Returns true on a hit.
  bool ReadThrough(std::uint64_t key, std::size_t size = kValueBytes);
  std::optional<KeyInfo> Inspect(std::uint64_t key);
  void SetIdleTime(std::uint64_t key, std::chrono::milliseconds idle);
  void SetFrequency(std::uint64_t key, std::uint8_t frequency);
  // Counts the present keys in [first, end) without recording an access.
  std::uint64_t CountPresent(std::uint64_t first, std::uint64_t end);

  WriteOptions MakeTtlOptions() const;
  std::uint64_t GetStat(std::string_view name);
  // Overwrites the access word of every lane of the index, as any client can.
  void CorruptAccessWords(const std::function<AccessWord()>& generate_word);

 private:
  std::uint64_t seed_;
  std::uint64_t maxmemory_;
  EvictionSettings settings_;
  std::optional<Store> store_;
};

}  // namespace larder::test
