// Key access statistics for `larder top` and `larder dump`, computed in batches.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "daemon/store/key_info.h"

namespace larder {

class Engine;

struct SampledKey {
  static constexpr std::size_t kMaxPrefixBytes = 256;

  std::uint64_t hash = 0;
  std::string prefix;
  std::uint32_t key_bytes = 0;
  KeyInfo info;
};

struct KeySample {
  // In descending order. `hottest` is ranked by LFU frequency, or else by recency.
  std::vector<SampledKey> hottest;
  std::vector<SampledKey> largest;
  std::uint64_t examined_count = 0;
  std::uint64_t cursor = 0;  // Where to resume. Zero after the last key.
};

// Ranks the keys in `priority_hashes`, which win ties, and tens of thousands of keys from `cursor`
// on. Uses short critical sections, and does not count as an access.
KeySample SampleKeys(Engine& engine, std::uint64_t cursor,
                     std::span<const std::uint64_t> priority_hashes, std::size_t count);

// The policy decides which of the two has an element for each access word.
struct DecodedHistory {
  std::vector<std::uint64_t> idle_ms;
  std::vector<std::uint8_t> frequencies;
};

// Decodes `words` under the current policy, in short critical sections.
DecodedHistory DecodeHistory(Engine& engine, std::span<const std::uint32_t> words);

}  // namespace larder
