#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace larder {

struct KeyInfo {
  std::uint64_t value_bytes = 0;
  std::uint64_t memory_bytes = 0;                 // What the entry counts against maxmemory.
  std::optional<std::chrono::milliseconds> ttl;   // Absent if it never expires.
  std::optional<std::chrono::milliseconds> idle;  // Absent under LFU policies.
  std::optional<std::uint8_t> frequency;          // Present only under LFU policies.
};

}  // namespace larder
