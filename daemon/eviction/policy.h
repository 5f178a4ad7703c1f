#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace larder {

enum class Ranking : std::uint8_t { kNone, kLru, kLfu, kLrm, kRandom, kTtl, kAdaptive };

struct Policy {
  std::string_view name;
  Ranking ranking;
  bool volatile_only;  // Only entries with a TTL may be evicted.

  bool CanEvict(bool has_ttl) const { return SelectEvictable(true, has_ttl); }
  // Chooses between a value for `all` entries and one for those `with_ttl`. Zero under noeviction.
  template <typename T>
  T SelectEvictable(T all, T with_ttl) const {
    if (ranking == Ranking::kNone) return {};
    return volatile_only ? with_ttl : all;
  }

  bool operator==(const Policy&) const = default;
};

inline constexpr std::array kPolicies = {
    Policy{"volatile-lru", Ranking::kLru, true},
    Policy{"volatile-lfu", Ranking::kLfu, true},
    Policy{"volatile-random", Ranking::kRandom, true},
    Policy{"volatile-ttl", Ranking::kTtl, true},
    Policy{"volatile-lrm", Ranking::kLrm, true},
    Policy{"allkeys-lru", Ranking::kLru, false},
    Policy{"allkeys-lfu", Ranking::kLfu, false},
    Policy{"allkeys-random", Ranking::kRandom, false},
    Policy{"allkeys-lrm", Ranking::kLrm, false},
    Policy{"noeviction", Ranking::kNone, false},
    Policy{"volatile-adaptive", Ranking::kAdaptive, true},
    Policy{"allkeys-adaptive", Ranking::kAdaptive, false},
};

// Null unless `name` is a policy's name, in lower case.
constexpr const Policy* FindPolicy(std::string_view name) {
  for (const Policy& policy : kPolicies) {
    if (policy.name == name) return &policy;
  }
  return nullptr;
}

struct EvictionSettings {
  Policy policy = *FindPolicy("noeviction");
  std::uint32_t samples = 5;
  std::uint32_t lfu_log_factor = 10;
  std::uint32_t lfu_decay_minutes = 1;

  bool operator==(const EvictionSettings&) const = default;
};

}  // namespace larder
