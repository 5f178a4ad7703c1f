#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/bench/harness/data.h"

namespace larder::bench {

enum class Distribution : std::uint8_t { kUniform, kZipf };

// The key distribution and the percentage of writes.
struct AccessPattern {
  std::size_t key_count = 0;
  Distribution distribution = Distribution::kUniform;
  int write_percent = 0;
  KeyId first_key = 0;

  auto operator<=>(const AccessPattern&) const = default;
};

enum class ExpectedResult : std::uint8_t { kHits, kMisses, kEither };

// The requests that a WorkerPool sends to a store.
struct Workload {
  AccessPattern pattern;
  std::size_t value_size = 0;
  ExpectedResult expected = ExpectedResult::kHits;  // Any other result stops the benchmark.
  std::size_t process_count = 1;
  std::size_t batch_size = 1;     // Keys per call. A batch is all reads or all writes.
  int calls_per_millisecond = 0;  // Zero disables rate limiting.
};

struct Request {
  KeyId key : 31;
  KeyId write : 1;
};

// Pregenerated, so that no random number is generated while a store is timed.
using Trace = std::vector<Request>;

// The same for every store and every run.
Trace MakeTrace(const AccessPattern& pattern);

}  // namespace larder::bench
