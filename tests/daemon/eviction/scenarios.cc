#include "tests/daemon/eviction/scenarios.h"

#include <cmath>
#include <numbers>

#include "tests/daemon/eviction/workloads.h"

namespace larder::test {
namespace {

using enum Operation::Kind;

constexpr SizeRange kSmallSize{100, 100};
constexpr SizeRange kPageSize{1000, 1000};
constexpr SizeRange kLargeSize{8000, 8000};
constexpr SizeRange kMixedSizes{100, 10'000};
// The keys of a second phase start here.
constexpr std::uint32_t kFirstShiftedKey = 1U << 29;

// `multiple` times the number of entries with `value_size` that fit in `maxmemory`.
std::uint64_t CountEntries(double multiple, std::uint64_t maxmemory,
                           std::uint32_t value_size = kPageSize.min) {
  constexpr double kOverheadBytes = 50;
  return static_cast<std::uint64_t>(multiple * static_cast<double>(maxmemory) /
                                    (value_size + kOverheadBytes));
}

// Log-uniform within `range`, and constant for each `key`.
std::uint32_t GetValueSize(SizeRange range, std::uint64_t key) {
  const double fraction = std::fmod(static_cast<double>(key) * std::numbers::phi, 1);
  return static_cast<std::uint32_t>(range.min * std::pow(1.0 * range.max / range.min, fraction));
}

Operation MakeOperation(Operation::Kind kind, std::uint64_t key, SizeRange sizes) {
  return {kind, static_cast<std::uint32_t>(key), GetValueSize(sizes, key)};
}

Operations MakeReadThroughs(const Keys& keys, SizeRange sizes, std::uint32_t first_key = 0) {
  Operations operations;
  operations.reserve(keys.size());
  for (const std::uint64_t key : keys) {
    operations.push_back(MakeOperation(kReadThrough, first_key + key, sizes));
  }
  return operations;
}

Operations GenerateZipf(SizeRange sizes, std::uint64_t maxmemory, std::uint64_t seed) {
  const std::uint64_t capacity = CountEntries(1, maxmemory, sizes.max);
  return MakeReadThroughs(GenerateZipfTrace(20 * capacity, 30 * capacity, seed), sizes);
}

Operations GenerateRecency(SizeRange sizes, std::uint64_t maxmemory, std::uint64_t seed) {
  const std::uint64_t capacity = CountEntries(1, maxmemory, (sizes.min + 3 * sizes.max) / 4);
  return MakeReadThroughs(GenerateRecencyTrace(capacity, 40 * capacity, seed), sizes,
                          kFirstShiftedKey);
}

template <SessionMix kMix>
Phases GenerateMix(std::uint64_t maxmemory, std::uint64_t seed) {
  return GenerateSessions(kMix, maxmemory, seed);
}

template <SizeRange kSizes>
Phases GenerateColdRecency(std::uint64_t maxmemory, std::uint64_t seed) {
  return {{}, GenerateRecency(kSizes, maxmemory, seed)};
}

template <SizeRange kSizesBefore, SizeRange kSizesAfter>
Phases GenerateZipfThenRecency(std::uint64_t maxmemory, std::uint64_t seed) {
  return {GenerateZipf(kSizesBefore, maxmemory, seed),
          GenerateRecency(kSizesAfter, maxmemory, seed)};
}

Phases GenerateLoopThenRecency(std::uint64_t maxmemory, std::uint64_t seed) {
  const std::uint64_t capacity = CountEntries(1, maxmemory);
  return {MakeReadThroughs(GenerateLoopTrace(2 * capacity, 30 * capacity), kPageSize),
          GenerateRecency(kPageSize, maxmemory, seed)};
}

// Every 4 passes, the loop moves to new keys. It fills 70% of `maxmemory`.
template <SizeRange kSizesBefore, SizeRange kSizesAfter>
Phases GenerateZipfThenWorkingSets(std::uint64_t maxmemory, std::uint64_t seed) {
  const std::uint64_t key_count = CountEntries(0.7, maxmemory, kSizesAfter.max);
  Keys keys = GenerateLoopTrace(key_count, 40 * key_count);
  for (std::size_t i = 0; i < keys.size(); ++i) keys[i] += i / (4 * key_count) * key_count;
  return {GenerateZipf(kSizesBefore, maxmemory, seed),
          MakeReadThroughs(keys, kSizesAfter, kFirstShiftedKey)};
}

}  // namespace

Phases GenerateSessions(const SessionMix& mix, std::uint64_t maxmemory, std::uint64_t seed) {
  const std::uint64_t warm_up_count = CountEntries(mix.warm_up_request_count, maxmemory);
  const std::uint64_t read_delay = CountEntries(mix.read_delay, maxmemory);
  const std::uint64_t write_period =
      CountEntries(mix.session_count, maxmemory) * mix.requests_per_session;
  const std::uint64_t request_count = warm_up_count + write_period + read_delay;
  const Keys page_keys =
      mix.page_key_count == 0
          ? GenerateLoopTrace(request_count, request_count)
          : GenerateZipfTrace(CountEntries(mix.page_key_count, maxmemory), request_count, seed);
  const Operations pages = MakeReadThroughs(page_keys, mix.page_size);

  Phases phases{{pages.begin(), pages.begin() + static_cast<std::ptrdiff_t>(warm_up_count)}, {}};
  const auto add_session_operation = [&](Operation::Kind kind, std::uint64_t write_index) {
    if (write_index >= write_period || write_index % mix.requests_per_session != 0) return;
    phases.measured.push_back(MakeOperation(
        kind, kFirstSessionKey + write_index / mix.requests_per_session, mix.session_size));
  };
  for (std::uint64_t i = 0; i < write_period + read_delay; ++i) {
    phases.measured.push_back(pages[warm_up_count + i]);
    add_session_operation(kWrite, i);
    if (i >= read_delay) add_session_operation(kRead, i - read_delay);
  }
  return phases;
}

const std::vector<Scenario>& GetScenarios() {
  static const std::vector<Scenario> scenarios = {
      {"session_burst_cold_unique_pages",
       GenerateMix<{.page_key_count = 0, .warm_up_request_count = 1}>},
      {"session_burst_warm_unique_pages",
       GenerateMix<{.page_key_count = 0, .warm_up_request_count = 10}>},
      {"session_burst_cold", GenerateMix<{.warm_up_request_count = 3}>},
      {"session_burst_warm", GenerateMix<{}>},
      {"session_burst_small_pages",
       GenerateMix<{.page_key_count = 200, .page_size = kSmallSize, .warm_up_request_count = 100}>},
      // Until its first reads, this burst is indistinguishable from a scan.
      {"session_burst_equal_sizes", GenerateMix<{.session_size = kPageSize, .session_count = 0.3}>},
      {"session_burst_mixed_pages", GenerateMix<{.page_size = kMixedSizes}>},
      {"session_stream_cold",
       GenerateMix<{.warm_up_request_count = 0, .session_count = 5, .read_delay = 0.3}>},
      {"session_stream_warm", GenerateMix<{.session_count = 5, .read_delay = 0.3}>},
      {"session_stream_unique_pages",
       GenerateMix<{.page_key_count = 0, .warm_up_request_count = 10, .session_count = 5}>},
      {"session_stream_equal_sizes",
       GenerateMix<{.session_size = kPageSize, .session_count = 10, .read_delay = 0.7}>},
      {"session_stream_mixed_pages", GenerateMix<{.page_size = kMixedSizes, .session_count = 5}>},
      {"recency_equal_sizes", GenerateColdRecency<kPageSize>},
      {"recency_mixed_sizes", GenerateColdRecency<kMixedSizes>},
      {"zipf_then_recency", GenerateZipfThenRecency<kPageSize, kPageSize>},
      {"small_zipf_then_large_recency", GenerateZipfThenRecency<kSmallSize, kLargeSize>},
      {"loop_then_recency", GenerateLoopThenRecency},
      {"zipf_then_working_sets", GenerateZipfThenWorkingSets<kPageSize, kPageSize>},
      {"small_zipf_then_large_working_sets", GenerateZipfThenWorkingSets<kSmallSize, kLargeSize>},
  };
  return scenarios;
}

}  // namespace larder::test
