#pragma once

#include <cstdint>

namespace larder {

// A 64-bit linear congruential generator, cheap enough for the read path.
class FastRandom {
 public:
  constexpr explicit FastRandom(std::uint64_t seed = 0) : state_(seed) {}

  std::uint32_t Next() {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return static_cast<std::uint32_t>(state_ >> 32);
  }
  std::uint32_t NextBelow(std::uint32_t bound) {
    return static_cast<std::uint32_t>(std::uint64_t{Next()} * bound >> 32);
  }

 private:
  std::uint64_t state_;
};

}  // namespace larder
