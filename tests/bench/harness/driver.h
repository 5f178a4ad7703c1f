#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/bench/harness/data.h"
#include "tests/bench/harness/histogram.h"
#include "tests/bench/harness/system.h"
#include "tests/bench/harness/workload.h"
#include "tests/bench/stores/store.h"

namespace larder::bench {

// The measurement loops. They replay a trace on one connection, and throw on an incorrect result.
class Driver {
 public:
  Driver(Connection& connection, const Workload& workload, const Trace& trace);

  // Moves to a trace position that depends only on `seed`.
  void Seek(std::uint64_t seed);

  // Runs back to back until `end`, reading the clock only between groups of calls. Returns the
  // operations in the groups that finished by then.
  std::uint64_t CountUntil(Clock::time_point end);
  // Times each call until `end`, at the workload's rate, and checks every byte read. Returns the
  // operation count.
  std::uint64_t TimeUntil(Clock::time_point end, Histogram& latencies);

  // Totals since construction.
  std::uint64_t operations() const { return operations_; }
  std::uint64_t reads() const { return reads_; }
  std::uint64_t misses() const { return misses_; }

 private:
  static constexpr std::size_t kMaxGroupSize = 256;

  // Takes the next `operations` requests from the trace. Keys are built ahead of the calls, because
  // one 16-byte load right after two 8-byte stores causes a store-forwarding stall.
  void PrepareRequests(std::size_t operations);
  // Executes the call that starts at request index `first` inside `timer`, and checks its result.
  template <bool kCheckAllBytes, typename Timer>
  void ExecuteCall(std::size_t first, Timer timer);
  template <bool kCheckAllBytes>
  void CheckRead(std::size_t index, bool hit, std::string_view value);
  [[noreturn]] void ThrowReadError(std::size_t index, std::string_view problem) const;

  Connection& connection_;
  Workload workload_;
  const Trace& trace_;
  std::size_t position_ = 0;
  Clock::duration clock_cost_;

  std::vector<Request> requests_;
  std::vector<Key> keys_;
  std::vector<std::string_view> key_views_;
  std::vector<ValueGenerator> values_;  // One for each write of a batch.
  std::vector<Entry> entries_;
  std::vector<Fetched> results_;

  std::uint64_t operations_ = 0;
  std::uint64_t reads_ = 0;
  std::uint64_t misses_ = 0;
};

}  // namespace larder::bench
