// Generated workloads with value sizes, on which LRU is at or near the optimum. The tests and the
// benchmark share them.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace larder::test {

struct Operation {
  enum class Kind : std::uint8_t {
    kReadThrough,  // A read, and a write after a miss.
    kRead,
    kWrite
  };

  Kind kind;
  std::uint32_t key;
  std::uint32_t value_size = 0;
};
using Operations = std::vector<Operation>;

struct Phases {
  Operations warm_up;
  Operations measured;
};

struct Scenario {
  std::string_view name;
  // Key counts and reuse distances are proportional to `maxmemory`.
  Phases (*generate_phases)(std::uint64_t maxmemory, std::uint64_t seed);
};

// The upper bound on an adaptive policy's misses in a measured phase, divided by LRU's.
inline constexpr double kMaxMissFactor = 1.2;

const std::vector<Scenario>& GetScenarios();

// Session keys start here. Page keys are lower.
inline constexpr std::uint32_t kFirstSessionKey = 1U << 30;

struct SizeRange {
  std::uint32_t min;
  std::uint32_t max;
};

// A stream of read-through pages, and sessions that are written once and read once. A session that
// misses is not written again. Counts are multiples of the number of 1 KB pages in maxmemory.
struct SessionMix {
  double page_key_count = 20;  // With Zipf popularity. Zero means that no page repeats.
  SizeRange page_size{1000, 1000};
  SizeRange session_size{2000, 4000};
  double warm_up_request_count = 40;
  double session_count = 0.1;
  std::uint32_t requests_per_session = 2;
  double read_delay = 0.2;  // In page requests.
};

Phases GenerateSessions(const SessionMix& mix, std::uint64_t maxmemory, std::uint64_t seed);

}  // namespace larder::test
