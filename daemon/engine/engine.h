#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "daemon/engine/locked_store.h"
#include "daemon/engine/maintenance_thread.h"
#include "proto/segment/mirror.h"

namespace larder {

// What every front end calls. It owns the store, its mutex and the maintenance thread, and runs the
// operations that take more than one critical section. Thread-safe.
class Engine {
 public:
  // Unlocks the store, locks it again and returns it. It may throw to cancel an operation.
  using RelockFn = std::function<Store&()>;

  // The maximum number of value bytes to copy in one critical section.
  static constexpr std::size_t kChunkBytes = 256 * kKiB;

  // Takes over the segment's entries. Throws CorruptSegmentError.
  Engine(SegmentFile segment, std::uint64_t maxmemory, const EvictionSettings& eviction,
         const MirrorScope& mirrored);

  // For one atomic batch, such as a ring frame or a transaction. Keep it short.
  LockedStore LockStore();
  bool IsLockedByThisThread() const { return mutex_.IsHeldByThisThread(); }

  // These two run to completion and call `relock` before each step. If it is empty, they lock the
  // store themselves. After an exception, the caller must abort `write`.
  Status SetValue(const Key& key, std::string_view value, const WriteOptions& options,
                  ChunkedWrite& write, const RelockFn& relock = {});
  std::uint64_t DeleteKeys(const KeyFilter& filter, const RelockFn& relock = {});

  // Does not wait for eviction; the maintenance thread evicts down to a lower `maxmemory`.
  void Configure(std::uint64_t maxmemory, const EvictionSettings& eviction);
  // Does not count as an access.
  std::optional<KeyInfo> InspectKey(std::string_view key);
  void AppendStats(Stats& stats);

  // The thread releases pages, so it runs only while the ring server reports readers' ranges.
  void StartMaintenance() { maintenance_.emplace(*this); }
  void StopMaintenance() { maintenance_.reset(); }
  bool CheckLiveness(std::chrono::milliseconds timeout) {
    return maintenance_->CheckLiveness(timeout);
  }

  // The remaining methods do not lock the store.

  // Relaxed: a limit that was just changed may be read a little later.
  std::uint64_t maxmemory() const { return maxmemory_.load(std::memory_order_relaxed); }
  // Only the near cache may change these keys in the store, or read them from it.
  const MirrorScope& mirrored() const { return mirrored_; }
  const SegmentFile& segment() const { return store_.segment(); }

  // Cache time.
  std::int64_t GetNowMs() const;
  // Unix time minus cache time. It changes only when the host's clock is set, so conversions
  // round-trip, also across restarts.
  std::int64_t GetUnixOffsetMs() const;
  // Call often: cache time includes a host suspension only after this call.
  void UpdateSuspendedTime();

 private:
  // Returns `relock`, or if that is empty a function that keeps its critical section in `locked`.
  RelockFn ResolveRelock(const RelockFn& relock, std::optional<LockedStore>& locked);
  void DeleteEntriesOfOtherScope();

  const MirrorScope mirrored_;
  std::atomic<std::uint64_t> maxmemory_;
  StoreMutex mutex_;
  std::uint64_t lock_count_ = 0;
  Store store_;
  std::optional<MaintenanceThread> maintenance_;
};

}  // namespace larder
