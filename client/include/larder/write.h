#pragma once

#include <larder/result.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace larder {

enum class OnlyIf : std::uint8_t { kAlways, kAbsent, kPresent };

// Identifies one write of one key. It stays valid across daemon restarts and TTL changes.
enum class CasToken : std::uint64_t {};

struct SetOptions {
  std::optional<std::chrono::milliseconds> ttl;  // Positive. Without it the entry never expires.
  bool keep_ttl = false;                         // An existing entry keeps its deadline, or none.
  OnlyIf only_if = OnlyIf::kAlways;              // Otherwise kExists or kNotFound.
};

struct IncrementOptions {
  std::int64_t initial = 0;                      // The starting value of an absent key.
  std::optional<std::chrono::milliseconds> ttl;  // Applies only when the key is created.
  bool only_if_present = false;                  // Otherwise kNotFound.
};

// One step of Client::Apply or Post, built by the functions below. It borrows its key and value.
struct Write {
  enum class Kind : std::uint8_t {
    kSet,
    kCompareAndSwap,
    kDelete,
    kIncrement,
    kExpire,
    kPersist,
    kSetIdleTime,
    kSetFrequency,
  };

  static Write Set(std::string_view key, std::string_view value, const SetOptions& options = {}) {
    return {Kind::kSet, key, value, options};
  }
  static Write CompareAndSwap(std::string_view key, std::string_view value, CasToken token,
                              const SetOptions& options = {}) {
    return {Kind::kCompareAndSwap, key, value, options, static_cast<std::int64_t>(token)};
  }
  static Write Delete(std::string_view key) { return {Kind::kDelete, key}; }
  static Write Increment(std::string_view key, std::int64_t delta,
                         const IncrementOptions& options = {}) {
    const OnlyIf only_if = options.only_if_present ? OnlyIf::kPresent : OnlyIf::kAlways;
    return {Kind::kIncrement, key, {}, {options.ttl, true, only_if}, delta, options.initial};
  }
  static Write Expire(std::string_view key, std::chrono::milliseconds ttl) {
    return {Kind::kExpire, key, {}, {ttl}};
  }
  static Write Persist(std::string_view key) { return {Kind::kPersist, key}; }

  // These two restore eviction history in a cache that is being loaded. Each takes effect under
  // the policies that track it: frequency (0 to 255) under LFU, idle time under the others.
  static Write SetIdleTime(std::string_view key, std::chrono::milliseconds idle) {
    return {Kind::kSetIdleTime, key, {}, {}, idle.count()};
  }
  static Write SetFrequency(std::string_view key, std::uint8_t frequency) {
    return {Kind::kSetFrequency, key, {}, {}, frequency};
  }

  Kind kind;
  std::string_view key;
  std::string_view value;
  SetOptions options;
  std::int64_t operand = 0;
  std::int64_t initial = 0;
};

struct FailedWrite {
  Write::Kind kind;
  std::string key;
  Error error;
};

// The results of the writes posted since the last Client::Flush.
struct [[nodiscard]] FlushReport {
  static constexpr std::size_t kMaxListed = 1024;

  // True if all of them were applied.
  explicit operator bool() const { return failed == 0 && !unfinished; }

  std::size_t failed = 0;
  std::vector<FailedWrite> failures;  // The first kMaxListed, in order.
  // Set if the wait was interrupted, or another thread held the Client's lock past the timeout.
  // The next Flush then reports instead.
  std::optional<Error> unfinished;
};

}  // namespace larder
