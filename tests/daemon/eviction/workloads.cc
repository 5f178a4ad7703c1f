#include "tests/daemon/eviction/workloads.h"

#include <cmath>
#include <random>

namespace larder::test {

Keys GenerateZipfTrace(std::uint64_t key_count, std::uint64_t request_count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> exponent(0, std::log(static_cast<double>(key_count)));
  Keys trace(request_count);
  for (std::uint64_t& key : trace) key = static_cast<std::uint64_t>(std::exp(exponent(random)));
  return trace;
}

Keys GenerateLoopTrace(std::uint64_t key_count, std::uint64_t request_count) {
  Keys trace(request_count);
  for (std::uint64_t i = 0; i < request_count; ++i) trace[i] = i % key_count;
  return trace;
}

Keys GenerateRecencyTrace(std::uint64_t mean_distance, std::uint64_t request_count,
                          std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::geometric_distribution<std::uint64_t> distance(1 / static_cast<double>(mean_distance));
  Keys trace(request_count);
  for (std::uint64_t i = 0; i < request_count; ++i) {
    const std::uint64_t reuse_distance = distance(random) + 1;
    trace[i] = reuse_distance > i || random() % 5 == 0 ? i : trace[i - reuse_distance];
  }
  return trace;
}

Keys InsertScans(const Keys& trace, std::uint64_t scan_length) {
  Keys mixed;
  std::uint64_t next_scan_key = 1'000'000'000;
  for (std::uint64_t i = 0; i < trace.size(); ++i) {
    mixed.push_back(trace[i]);
    if ((i + 1) % scan_length != 0) continue;
    for (std::uint64_t scanned = 0; scanned < scan_length; ++scanned)
      mixed.push_back(next_scan_key++);
  }
  return mixed;
}

}  // namespace larder::test
