#pragma once

#include <larder/client.h>
#include <sys/stat.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <forward_list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "client/connection/fork.h"
#include "client/connection/owner_tracking_mutex.h"
#include "client/connection/posted_writes.h"
#include "client/connection/ring_writer.h"
#include "client/connection/segment_mapping.h"
#include "client/connection/upstream_socket_pool.h"
#include "proto/base/mapping.h"
#include "proto/ipc/channel.h"

namespace larder {

// A Client's connection to the daemon of its runtime directory. Survives restarts and forks.
class Connection final : private ForkListener {
 public:
  // Throws std::system_error.
  Connection(std::filesystem::path dir, const OpenOptions& options);
  ~Connection();

  // Returns the segment to read, or null if there is none. Thread-safe. Blocks only if the previous
  // segment was replaced, so a hit never blocks.
  const SegmentMapping* GetReadableMapping() {
    // Acquire, paired with the release stores in CompleteHandshake.
    const std::uint64_t instance = instance_.load(std::memory_order_acquire);
    const SegmentMapping* mapping = mapping_.load(std::memory_order_acquire);
    if (mapping->IsCurrent(instance)) [[likely]] {
      return mapping;
    }
    return RefreshMapping();
  }

  ReaderSlot& GetReaderSlot(std::uint32_t slot) {
    if (slot >= channel().reader_count.load(std::memory_order_relaxed)) [[unlikely]] {
      RegisterReaderSlot(slot);
    }
    return channel().readers[slot];
  }

  // Reports a read of a sampled key.
  [[gnu::noinline]] void ReportRead(const SegmentHeader& header, std::uint64_t hash, bool hit);

  // The keys that the last daemon mirrored, or null. Acquire, paired with CompleteHandshake.
  const MirrorScope* mirror_scope() const { return mirror_scope_.load(std::memory_order_acquire); }
  bool IsMirrored(std::string_view key) const {
    const MirrorScope* const scope = mirror_scope();
    return scope != nullptr && scope->ContainsKey(key);
  }
  UpstreamSocketPool& upstream_sockets() { return upstream_sockets_; }

  // The result does not own the mutex after a timeout, or if waiting would self-deadlock.
  std::unique_lock<OwnerTrackingMutex> Lock() {
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) [[unlikely]] {
      WaitForLock(lock);
    }
    return lock;
  }
  // The error for a Lock that failed.
  Error GetLockError() const;
  bool IsLockedByThisThread() const { return mutex_.IsLockedByThisThread(); }
  // Call between repeated locks, which would otherwise starve the threads blocked in Lock.
  void YieldToLockWaiters() const;

  const std::filesystem::path& dir() const { return dir_; }
  std::int64_t timeout_ns() const { return timeout_ns_; }
  bool read_only() const { return read_only_; }
  bool daemon_optional() const { return daemon_optional_; }
  // The error for a wait that was interrupted or timed out without changing anything.
  Error MakeWaitError() const;

  // The methods below require Lock. Deadlines are in CLOCK_MONOTONIC nanoseconds.

  // Returns immediately if connected to the latest daemon.
  Result<void> Establish(std::int64_t deadline_ns);
  bool IsEstablished() const {
    return phase_ == Phase::kConnected &&
           mappings_.back()->IsCurrent(instance_.load(std::memory_order_relaxed));
  }
  void Drop();

  // Valid while established.
  RingWriter& ring() { return ring_; }
  const std::optional<Error>& write_error() const { return write_error_; }

  PostedWrites& posted_writes() { return posted_writes_; }

 private:
  enum class Phase { kDisconnected, kAwaitingResponse, kConnected };

  // Differs from every daemon's instance, and from the zero of a destroyed segment.
  static constexpr std::uint64_t kNoInstance = ~std::uint64_t{0};

  Channel& channel() const { return *channel_.data<Channel>(); }
  void RegisterReaderSlot(std::uint32_t slot);
  void WaitForLock(std::unique_lock<OwnerTrackingMutex>& lock);
  bool WouldSelfDeadlock() const;
  const SegmentMapping* RefreshMapping();
  // Advances the handshake without blocking.
  Result<void> AdvanceHandshake();
  Result<void> SendHandshakeRequest(const ForkLock& fork_lock);
  Result<void> ReceiveHandshakeResponse(const ForkLock& fork_lock);
  void CompleteHandshake(const HandshakeResponse& response, std::span<UniqueFd> fds,
                         const ForkLock& fork_lock);
  bool IsInstanceFileReplaced() const;
  void Disconnect();
  void AfterForkInChild() noexcept override;

  std::atomic<std::uint64_t> instance_{kNoInstance};
  std::atomic<const SegmentMapping*> mapping_{nullptr};
  Mapping channel_;
  std::atomic<const MirrorScope*> mirror_scope_{nullptr};
  // The earliest time of a reader's next reconnection attempt. Relaxed: only a rate limit.
  std::atomic<std::int64_t> next_attempt_ns_{0};
  // The last daemon that a reader waited for. Release and acquire, so that a reader that skips the
  // wait sees the mapping that the wait produced.
  std::atomic<std::uint64_t> awaited_instance_{0};

  // Writers modify the members below, so they start on a separate cache line.
  alignas(kCacheLine) OwnerTrackingMutex mutex_;
  const std::filesystem::path dir_;
  const std::int64_t timeout_ns_;
  const bool read_only_;
  const bool daemon_optional_;
  std::atomic<int> lock_waiter_count_{0};  // Relaxed: only a hint.
  Phase phase_ = Phase::kDisconnected;
  // Whether the last AdvanceHandshake hit a resource limit of this process, so retrying is useless.
  bool failed_locally_ = false;
  UniqueFd socket_;
  RingWriter ring_;
  PostedWrites posted_writes_;
  std::optional<Error> write_error_;
  std::int64_t request_sent_ns_ = 0;
  std::int64_t retry_delay_ns_ = 0;
  struct stat instance_file_status_{};
  // The last is current. Earlier ones are retired, but a slow reader may still access them.
  std::vector<std::shared_ptr<SegmentMapping>> mappings_;
  std::forward_list<MirrorScope> scopes_;  // Retained for the same reason.
  UpstreamSocketPool upstream_sockets_;
};

}  // namespace larder
