// The types of Client::GetOrCompute and of its steps.
#pragma once

#include <larder/result.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace larder {

struct ComputeOptions {
  std::optional<std::chrono::milliseconds> ttl;  // Positive. Without it the value never expires.
  // Shortens each TTL at random by up to this fraction, in [0, 1), so that values computed
  // together do not expire together.
  double ttl_jitter = 0;
  // For this long after its TTL, the old value is served while another caller computes the next.
  // Every other read misses it. Requires `ttl`.
  std::chrono::milliseconds grace{0};
  // How long others wait for this caller's loader before one of them takes over.
  std::chrono::milliseconds time_limit = std::chrono::seconds(30);
};

// Computes the value. It may fail with any Error, such as kLoaderFailed, or throw.
using Loader = std::function<Result<std::string>()>;

struct Computed {
  enum class Source : std::uint8_t { kHit, kStale, kLoader };

  std::string value;
  Source source = Source::kHit;
  // Set if the loader's value was not stored. `value` is still valid.
  std::optional<Error> store_error;
};

// Permission to compute one key. It ends when the key is written or deleted, or the Client, its
// process or the daemon terminates. After `time_limit` another caller also gets a lease, and the
// first to finish wins. After fork it belongs to the parent. Not thread-safe, but it may be moved
// to another thread.
class Lease {
 public:
  Lease();
  Lease(Lease&& other) noexcept;
  Lease& operator=(Lease&& other) noexcept;
  // Calls Abandon.
  ~Lease();

  // True until Finish or Abandon.
  explicit operator bool() const { return grant_ != nullptr; }

  // Stores `value`, and releases the lease even on failure. Fails with kConflict if the lease had
  // ended.
  Result<void> Finish(std::string_view value);
  // Releases the lease, so that one waiter takes over immediately.
  void Abandon();

 private:
  friend class Client;
  struct Grant;

  std::unique_ptr<Grant> grant_;
};

// What one caller has observed in its earlier steps of Client::TryCompute.
struct WaitState {
  // NOLINTNEXTLINE(google-explicit-constructor): a bool is a valid argument of TryCompute.
  WaitState(bool has_waited = false) : has_waited(has_waited) {}

  bool has_waited;
  bool accepts_stale = true;      // False turns kStale into kWait.
  int failed_loader_count = 0;    // Leases of other callers that ended without a value.
  std::int64_t lease_age_ms = 0;  // Of the other caller's lease, in the last step.
  std::int64_t step_time_ms = 0;  // When that step began, on the monotonic clock.
};

// The result of Client::TryCompute.
struct Attempt {
  enum class Outcome : std::uint8_t {
    kHit,     // The sink has the value.
    kStale,   // The sink has the expired value, and another caller is computing the next.
    kLeased,  // Compute the value and pass it to lease.Finish.
    kWait,    // Another caller is computing. Try again after `retry_after`.
  };

  Outcome outcome = Outcome::kHit;
  // With kLeased, it is empty if this caller has waited through two failed loaders. Finish then
  // stores nothing.
  Lease lease;
  std::chrono::microseconds retry_after{0};
  WaitState wait_state;  // For the next step.
};

}  // namespace larder
