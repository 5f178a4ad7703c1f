#pragma once

#include <larder/binding.h>
#include <larder/compute.h>
#include <larder/result.h>
#include <larder/view.h>
#include <larder/write.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace larder {

struct OpenOptions {
  // How long Open and each write wait for a daemon that is absent, restarting or paused.
  std::chrono::milliseconds timeout = std::chrono::seconds(2);
  // Disables writes, even if this user has write permission.
  bool read_only = false;
  // Open succeeds without a daemon, reads miss until one starts, and writes fail immediately with
  // kUnavailable.
  bool daemon_optional = false;
};

// One result of Client::GetMany. Reusing it reuses its buffer.
struct Fetched {
  bool hit = false;
  std::string value;
  bool failed = false;  // On a miss: the upstream read failed. See Client::ReadError.
};

// A connection to one cache. Keys (up to 65,535 bytes) and values (up to 512 MiB) are binary.
//
// Reads access shared memory directly: they take no lock, make no system call, and continue while
// the daemon is down. Absent and expired keys are both misses.
//
// If the daemon has an upstream, a miss of a mirrored key blocks until it is fetched, and a write
// to one is applied upstream first. Neither blocks other threads.
//
// A write returns once it is visible to every process. It is never applied twice: if the daemon
// dies while processing it, the result is kOutcomeUnknown.
//
// A Client is thread-safe, starts no threads, stays usable in both processes after fork, and
// reconnects automatically.
class Client {
 public:
  // The remaining time that Ttl reports for an entry that never expires.
  static constexpr std::chrono::milliseconds kNoExpiry = std::chrono::milliseconds::max();

  // An empty `dir` means $LARDER_DIR, or else /run/larder.
  static Result<Client> Open(const std::filesystem::path& dir = {},
                             const OpenOptions& options = {});

  Client(Client&& other) noexcept;
  Client& operator=(Client&& other) noexcept;
  ~Client();

  // On a hit, copies the value into `value`, reusing its buffer. A miss leaves it empty.
  bool Get(std::string_view key, std::string& value) const;
  // Like Get, but copies into `sink`. Returns the value's size, or nullopt on a miss.
  std::optional<std::size_t> GetInto(std::string_view key, ValueSink& sink) const;
  // Get, without copying a value larger than View::kLargestCopy. Pinning one takes a system call,
  // whatever its size.
  std::optional<View> GetView(std::string_view key) const;
  // Get, with the token that CompareAndSwap needs.
  std::optional<CasToken> GetWithToken(std::string_view key, std::string& value) const;
  // Looks up all keys with their memory accesses overlapped, resizes `results` to match, and
  // returns the number of hits. Each key is read independently: the batch is not a snapshot.
  std::size_t GetMany(std::span<const std::string_view> keys, std::vector<Fetched>& results) const;

  // These three do not count as accesses for eviction.
  bool Exists(std::string_view key) const;
  // Returns the remaining TTL, kNoExpiry, or nullopt on a miss.
  std::optional<std::chrono::milliseconds> Ttl(std::string_view key) const;
  // Calls `visit` for keys that start with `prefix`, in unspecified order, until it returns false.
  // A key that is present throughout is visited exactly once. `visit` may use this Client.
  void Scan(std::string_view prefix, const std::function<bool(std::string_view key)>& visit) const;
  // Call it on the same thread, directly after a miss or a Scan. Returns nullopt if the key is
  // absent, or the error of the upstream read. Scan lists only local keys, and fails if every key
  // with its prefix is mirrored.
  std::optional<Error> ReadError() const;
  // Whether `key` is mirrored from the upstream, according to the last daemon connected to.
  bool IsMirrored(std::string_view key) const;

  Result<void> Set(std::string_view key, std::string_view value, const SetOptions& options = {});
  // Set, unless the key was written (kConflict) or removed (kNotFound) since `token` was read.
  Result<void> CompareAndSwap(std::string_view key, std::string_view value, CasToken token,
                              const SetOptions& options = {});
  // Returns whether the key was present.
  Result<bool> Delete(std::string_view key);
  // Once it returns, no key that starts with `prefix` and was written before the call is readable.
  // It does not block other writers. Returns the number deleted. A failure may leave it partial.
  Result<std::uint64_t> DeletePrefix(std::string_view prefix);
  // Adds `delta` to a value stored as decimal text, and returns the sum.
  Result<std::int64_t> Increment(std::string_view key, std::int64_t delta = 1,
                                 const IncrementOptions& options = {});
  // These two fail with kNotFound on an absent key.
  Result<void> Expire(std::string_view key, std::chrono::milliseconds ttl);
  Result<void> Persist(std::string_view key);

  // Applies `writes` in order, sharing round trips. Each succeeds or fails independently. A result
  // is the sum for Increment, 1 or 0 for a Delete of a present or absent key, and otherwise 0.
  std::vector<Result<std::int64_t>> Apply(std::span<const Write> writes);
  Result<std::int64_t> ApplyOne(const Write& write);

  // Sends `write` asynchronously; Flush reports its result. Writes through one Client apply in
  // order, posted or not. It blocks only to connect, while the ring is full, or for a value over 64
  // KiB. A failure that it returns is not reported again.
  Result<void> Post(const Write& write);
  // Waits for the writes that any thread has posted, and reports each failure once.
  FlushReport Flush();

  // Returns the value of `key`. On a miss, one caller among all processes runs its `loader` and
  // stores the result, while the others wait or get the stale value. If that caller fails, dies or
  // exceeds its `time_limit`, another takes over. A result is not stored if the key was written or
  // deleted after its loader started. A loader's error or exception propagates only to its caller.
  // A caller that has waited through two failed loaders, or that is inside a loader of the same
  // key, runs its own loader without waiting or storing.
  Result<Computed> GetOrCompute(std::string_view key, const Loader& loader,
                                const ComputeOptions& options = {});
  // One step of GetOrCompute, for callers that implement their own waiting. A hit is a plain read,
  // and any other outcome takes one round trip. With daemon_optional and no daemon the outcome is
  // kLeased, and Finish reports that nothing was stored. After a kWait, pass that step's
  // `wait_state`, so that the stats count one miss and the wait for failing loaders is bounded.
  Result<Attempt> TryCompute(std::string_view key, ValueSink& sink,
                             const ComputeOptions& options = {}, WaitState wait_state = {});

 private:
  class State;
  friend struct ClientInternals;
  explicit Client(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;  // Leases refer to it weakly.
};

}  // namespace larder
