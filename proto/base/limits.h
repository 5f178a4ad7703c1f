#pragma once

#include <cstddef>
#include <cstdint>

namespace larder {

inline constexpr std::uint64_t kKiB = 1024;
inline constexpr std::uint64_t kMiB = 1024 * kKiB;
inline constexpr std::uint64_t kGiB = 1024 * kMiB;

inline constexpr std::size_t kCacheLine = 64;
inline constexpr std::uint64_t kHugePage = 2 * kMiB;

inline constexpr std::size_t kMaxKeyBytes = 65535;
inline constexpr std::size_t kMaxValueBytes = 512 * kMiB;
inline constexpr std::size_t kMaxClients = 4096;

constexpr std::uint64_t RoundUp(std::uint64_t value, std::uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

}  // namespace larder
