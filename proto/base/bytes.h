// Prefetch, copy and comparison, optimized for short keys and values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace larder {

// Never faults.
inline void PrefetchLine(const void* address) {
  __builtin_prefetch(address);
  // Without a side effect, GCC deletes calls to any function that only prefetches.
  asm volatile("");
}

inline void CopyBytes(char* destination, const char* source, std::size_t size) {
  // Hides the size's bound. Knowing it, GCC copies with rep movs, which is slow to start and keeps
  // the next lookup's cache misses from overlapping with this one's.
  asm("" : "+r"(size));
  std::memcpy(destination, source, size);
}

inline bool AreBytesEqual(std::string_view a, std::string_view b) {
  const std::size_t size = b.size();
  if (a.size() != size) return false;
  const auto xor_words = [&](std::size_t offset) {
    std::uint64_t word_a = 0;
    std::uint64_t word_b = 0;
    std::memcpy(&word_a, &a[offset], sizeof word_a);
    std::memcpy(&word_b, &b[offset], sizeof word_b);
    return word_a ^ word_b;
  };
  if (size - 8 <= 8) return (xor_words(0) | xor_words(size - 8)) == 0;
  return a == b;
}

}  // namespace larder
