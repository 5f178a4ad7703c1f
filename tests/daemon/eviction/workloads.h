// Generated traces.
#pragma once

#include <cstdint>
#include <vector>

namespace larder::test {

using Keys = std::vector<std::uint64_t>;

// Keys below `key_count`, with probability proportional to 1 / key.
Keys GenerateZipfTrace(std::uint64_t key_count, std::uint64_t request_count, std::uint64_t seed);
// Cycles through the keys in [0, key_count).
Keys GenerateLoopTrace(std::uint64_t key_count, std::uint64_t request_count);
// 80% of requests repeat a key at a geometrically distributed distance, which favours LRU.
Keys GenerateRecencyTrace(std::uint64_t mean_distance, std::uint64_t request_count,
                          std::uint64_t seed);
// Inserts `scan_length` unique keys after every `scan_length` requests of `trace`.
Keys InsertScans(const Keys& trace, std::uint64_t scan_length);

}  // namespace larder::test
