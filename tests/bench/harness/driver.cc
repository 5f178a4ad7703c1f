#include "tests/bench/harness/driver.h"

#include <algorithm>
#include <random>
#include <stdexcept>
#include <thread>

#include "proto/text/format.h"

namespace larder::bench {
namespace {

using namespace std::chrono_literals;

// Bounds the uncounted work at the end of a run, even with many processes.
constexpr Clock::duration kMaxGroupDuration = 50us;

// Returns the cost of Clock::now(). The mean compensates for a coarse clock, and the minimum over
// rounds for interruptions.
Clock::duration MeasureClockCost() {
  constexpr int kRounds = 10;
  constexpr int kReads = 200;
  Clock::duration min_cost = Clock::duration::max();
  for (int round = 0; round < kRounds; ++round) {
    const Clock::time_point start = Clock::now();
    Clock::time_point last = start;
    for (int read = 0; read < kReads; ++read) last = Clock::now();
    min_cost = std::min(min_cost, (last - start) / kReads);
  }
  return min_cost;
}

}  // namespace

Driver::Driver(Connection& connection, const Workload& workload, const Trace& trace)
    : connection_(connection),
      workload_(workload),
      trace_(trace),
      clock_cost_(MeasureClockCost()),
      requests_(std::max(kMaxGroupSize, workload.batch_size)),
      keys_(requests_.size()),
      values_(workload.batch_size, ValueGenerator(workload.value_size)),
      entries_(workload.batch_size),
      results_(workload.batch_size) {
  for (const Key& key : keys_) key_views_.push_back(key.view());
}

void Driver::Seek(std::uint64_t seed) { position_ = std::mt19937_64(seed)() % trace_.size(); }

void Driver::PrepareRequests(std::size_t operations) {
  if (position_ + operations > trace_.size()) position_ = 0;
  const Request* const next = &trace_[position_];
  Key* const keys = keys_.data();
  std::copy_n(next, operations, requests_.begin());
  for (std::size_t i = 0; i < operations; ++i) keys[i].Assign(next[i].key);
  position_ += operations;
  operations_ += operations;
}

void Driver::ThrowReadError(std::size_t index, std::string_view problem) const {
  throw std::runtime_error(FormatText("reading {} returned {}", key_views_[index], problem));
}

template <bool kCheckAllBytes>
[[gnu::always_inline]] inline void Driver::CheckRead(std::size_t index, bool hit,
                                                     std::string_view value) {
  ++reads_;
  if (!hit) {
    ++misses_;
    if (workload_.expected == ExpectedResult::kHits)
      ThrowReadError(index, "a miss, though it was written");
    return;
  }
  if (workload_.expected == ExpectedResult::kMisses)
    ThrowReadError(index, "a hit, though it was never written");
  const KeyId key = requests_[index].key;
  if (!(kCheckAllBytes ? values_[0].CheckAllBytes(key, value)
                       : values_[0].CheckStamps(key, value))) {
    ThrowReadError(index, "a wrong value");
  }
}

template <bool kCheckAllBytes, typename Timer>
[[gnu::always_inline]] inline void Driver::ExecuteCall(std::size_t first, Timer timer) {
  const std::size_t batch_size = workload_.batch_size;
  const bool write = requests_[first].write;
  if (batch_size == 1 && !write) {
    std::string& value = results_[0].value;
    bool hit = false;
    timer([&] { hit = connection_.Get(key_views_[first], value); });
    CheckRead<kCheckAllBytes>(first, hit, value);
  } else if (batch_size == 1) {
    const std::string_view value = values_[0].Generate(requests_[first].key);
    timer([&] { connection_.Set(key_views_[first], value); });
  } else if (!write) {
    timer([&] { connection_.GetMany({&key_views_[first], batch_size}, results_); });
    for (std::size_t i = 0; i < batch_size; ++i) {
      CheckRead<kCheckAllBytes>(first + i, results_[i].hit, results_[i].value);
    }
  } else {
    for (std::size_t i = 0; i < batch_size; ++i) {
      entries_[i] = {key_views_[first + i], values_[i].Generate(requests_[first + i].key)};
    }
    timer([&] { connection_.SetMany(entries_); });
  }
}

std::uint64_t Driver::CountUntil(Clock::time_point end) {
  const std::size_t batch_size = workload_.batch_size;
  std::uint64_t finished_count = 0;
  std::size_t group_size = batch_size;
  for (Clock::time_point start = Clock::now(); start < end;) {
    PrepareRequests(group_size);
    for (std::size_t first = 0; first < group_size; first += batch_size) {
      ExecuteCall<false>(first, [](auto call) { call(); });
    }
    const Clock::time_point now = Clock::now();
    if (now <= end) finished_count += group_size;
    if (now - start > kMaxGroupDuration) {
      group_size = std::max(batch_size, group_size / 2);
    } else if (2 * group_size <= kMaxGroupSize) {
      group_size *= 2;
    }
    start = now;
  }
  return finished_count;
}

std::uint64_t Driver::TimeUntil(Clock::time_point end, Histogram& latencies) {
  const std::uint64_t before = operations_;
  Clock::time_point now = Clock::now();
  const auto timer = [&](auto call) {
    const Clock::time_point start = Clock::now();
    call();
    now = Clock::now();
    latencies.Add(std::max(now - start - clock_cost_, Clock::duration(1)).count());
  };
  const int burst = workload_.calls_per_millisecond;
  Clock::time_point tick = now;
  int calls = 0;
  // At least one call, so that a process that starts late still has a sample.
  do {
    PrepareRequests(workload_.batch_size);
    ExecuteCall<true>(0, timer);
    if (burst != 0 && ++calls % burst == 0) {
      now = tick = std::max(tick + 1ms, now);
      std::this_thread::sleep_until(tick);
    }
  } while (now < end);
  return operations_ - before;
}

}  // namespace larder::bench
