#include "client/connection/connection.h"

#include <linux/futex.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <thread>

#include "client/connection/errors.h"
#include "client/connection/reader_thread_state.h"
#include "client/connection/wait_control.h"
#include "proto/base/unix_socket.h"
#include "proto/ipc/directory.h"

namespace larder {
namespace {

constexpr int kReconnectDelayMs = 2;
constexpr std::int64_t kInitialHandshakeTimeoutNs = 100 * kNsPerMs;
constexpr std::chrono::microseconds kLockHandoffDelay(50);
// Bounds the delay in detecting a new daemon that the instance file does not list.
constexpr std::int64_t kMaxRetryDelayNs = 100 * kNsPerMs;
constexpr std::chrono::milliseconds kMaxTimeout = std::chrono::years(100);

// The kernel sets FUTEX_OWNER_DIED when the daemon exits. See InstanceFile.
bool HasDaemonExited(std::uint64_t instance) { return (instance & FUTEX_OWNER_DIED) != 0; }

// Copies the readers' counters and in-use ranges from `old_channel` to `new_channel`.
HandshakeRequest CopyReaderSlots(const Channel& old_channel, Channel& new_channel) {
  HandshakeRequest request;
  const std::uint32_t count = old_channel.reader_count.load(std::memory_order_relaxed);
  new_channel.reader_count.store(count, std::memory_order_relaxed);
  for (std::uint32_t slot = 0; slot < count; ++slot) {
    for (auto field :
         {&ReaderSlot::hits, &ReaderSlot::misses, &ReaderSlot::home_offset,
          &ReaderSlot::entry_offset, &ReaderSlot::body_offset, &ReaderSlot::body_size}) {
      (new_channel.readers[slot].*field)
          .store((old_channel.readers[slot].*field).load(std::memory_order_relaxed),
                 std::memory_order_relaxed);
    }
    request.hits += new_channel.readers[slot].hits.load(std::memory_order_relaxed);
    request.misses += new_channel.readers[slot].misses.load(std::memory_order_relaxed);
  }
  return request;
}

}  // namespace

Connection::Connection(std::filesystem::path dir, const OpenOptions& options)
    : channel_(sizeof(Channel), Mapping::Access::kReadWrite),
      dir_(std::move(dir)),
      timeout_ns_(std::min(options.timeout, kMaxTimeout).count() * kNsPerMs),
      read_only_(options.read_only),
      daemon_optional_(options.daemon_optional) {
  const ForkLock lock;
  mapping_.store(&SegmentMapping::GetPlaceholder(), std::memory_order_relaxed);
  RegisterForFork(lock);
}

Connection::~Connection() {
  const ForkLock lock;
  UnregisterForFork(lock);
  socket_.Reset();
  channel_ = Mapping();
}

void Connection::ReportRead(const SegmentHeader& header, std::uint64_t hash, bool hit) {
  channel().samples[ReaderThreadState::GetCurrent().slot() % kSampleRings].Add(
      ReadSample::FromHash(hash, header.sample_position.load(std::memory_order_relaxed), hit));
}

void Connection::RegisterReaderSlot(std::uint32_t slot) {
  std::uint32_t count = channel().reader_count.load(std::memory_order_relaxed);
  while (count <= slot && !channel().reader_count.compare_exchange_weak(count, slot + 1)) {
  }
}

// A WaitObserver may switch to the green thread that holds the lock.
bool Connection::WouldSelfDeadlock() const {
  return IsLockedByThisThread() && !WaitControl::HasObserver();
}

Error Connection::GetLockError() const {
  if (!WouldSelfDeadlock()) return MakeWaitError();
  return {ErrorCode::kUnavailable,
          "this call interrupted a write through the same client on the same thread, and nothing "
          "was changed; write after the signal handler or callback returns, or use another client"};
}

void Connection::WaitForLock(std::unique_lock<OwnerTrackingMutex>& lock) {
  if (WouldSelfDeadlock()) return;
  const std::int64_t deadline_ns = ReadClockNs() + timeout_ns_;
  lock_waiter_count_.fetch_add(1, std::memory_order_relaxed);
  for (std::int64_t remaining_ns = timeout_ns_;
       !lock && remaining_ns > 0 && WaitControl::MaySleep();
       remaining_ns = deadline_ns - ReadClockNs()) {
    // Uses the system clock: ThreadSanitizer reports false positives for steady-clock waits.
    (void)lock.try_lock_until(
        std::chrono::system_clock::now() +
        std::chrono::nanoseconds(std::min(remaining_ns, WaitControl::GetMaxSleepNs())));
  }
  lock_waiter_count_.fetch_sub(1, std::memory_order_relaxed);
}

void Connection::YieldToLockWaiters() const {
  if (lock_waiter_count_.load(std::memory_order_relaxed) > 0)
    std::this_thread::sleep_for(kLockHandoffDelay);
}

Error Connection::MakeWaitError() const {
  return WaitControl::IsCancelled() ? MakeInterruptedError()
                                    : MakeDaemonTimeoutError(dir_, timeout_ns_);
}

const SegmentMapping* Connection::RefreshMapping() {
  const SegmentMapping* mapping = mapping_.load(std::memory_order_acquire);
  const std::uint64_t instance = mapping->published_instance();
  const std::int64_t now = ReadClockNs();
  const auto is_new_instance = [&] {
    return instance != 0 && instance != awaited_instance_.load(std::memory_order_acquire);
  };
  if (mapping->IsSuperseded() && !HasDaemonExited(instance) && is_new_instance()) {
    // No segment is readable, so block once for each new daemon.
    if (const std::unique_lock lock = Lock(); lock && is_new_instance()) {
      (void)Establish(now + timeout_ns_);
      awaited_instance_.store(instance, std::memory_order_release);
    }
  } else if (now >= next_attempt_ns_.load(std::memory_order_relaxed)) {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      retry_delay_ns_ = std::clamp(2 * retry_delay_ns_, 50 * kNsPerUs, kMaxRetryDelayNs);
      next_attempt_ns_.store(now + retry_delay_ns_, std::memory_order_relaxed);
      const bool was_pending = phase_ == Phase::kAwaitingResponse;
      (void)AdvanceHandshake();
      // Found a daemon that the instance file does not list.
      if (!was_pending && phase_ == Phase::kAwaitingResponse &&
          (mapping->IsSuperseded() ||
           (HasDaemonExited(mapping->published_instance()) && IsInstanceFileReplaced()))) {
        (void)Establish(now + std::min(timeout_ns_, kInitialHandshakeTimeoutNs));
      }
    }
  }
  mapping = mapping_.load(std::memory_order_acquire);
  return mapping->IsSuperseded() ? nullptr : mapping;
}

// A dying daemon still accepts connections, so a successful connect alone proves no successor.
bool Connection::IsInstanceFileReplaced() const {
  struct stat status{};
  return ::stat((dir_ / kInstanceFileName).c_str(), &status) == 0 &&
         (status.st_dev != instance_file_status_.st_dev ||
          status.st_ino != instance_file_status_.st_ino);
}

Result<void> Connection::Establish(std::int64_t deadline_ns) {
  while (true) {
    Result<void> result = AdvanceHandshake();
    if (result && IsEstablished()) return {};
    if (!result &&
        (daemon_optional_ || failed_locally_ || result.error().code != ErrorCode::kUnavailable)) {
      return result;
    }
    const std::int64_t remaining_ms = (deadline_ns - ReadClockNs() + kNsPerMs - 1) / kNsPerMs;
    if (remaining_ms <= 0) return result ? Fail(MakeWaitError()) : result;
    if (!WaitControl::MaySleep()) return Fail(MakeWaitError());
    // Without a socket, poll only sleeps.
    pollfd poll_fd{socket_.get(), POLLIN};
    const std::int64_t delay_ms =
        phase_ == Phase::kAwaitingResponse ? remaining_ms : kReconnectDelayMs;
    const std::int64_t max_sleep_ms = (WaitControl::GetMaxSleepNs() + kNsPerMs - 1) / kNsPerMs;
    ::poll(&poll_fd, 1, static_cast<int>(std::min({delay_ms, remaining_ms, max_sleep_ms})));
  }
}

Result<void> Connection::AdvanceHandshake() {
  if (IsEstablished()) return {};
  const ForkLock lock;
  Result<void> result;
  failed_locally_ = false;
  try {
    if (phase_ == Phase::kConnected) Disconnect();
    if (!mappings_.empty() && mappings_.back()->IsSuperseded()) mappings_.back()->Retire();
    if (phase_ == Phase::kDisconnected) result = SendHandshakeRequest(lock);
    if (result) result = ReceiveHandshakeResponse(lock);
  } catch (const std::system_error& error) {
    failed_locally_ = true;
    result = Fail({ErrorCode::kUnavailable, error.what()});
  }
  if (!result) Disconnect();
  return result;
}

Result<void> Connection::SendHandshakeRequest(const ForkLock& /*fork_lock*/) {
  socket_ = ConnectToSocket(dir_ / kDataSocketName, SOCK_SEQPACKET);
  if (!socket_) return Fail(MakeConnectError(dir_, errno));

  // A new ring for each daemon prevents it from replaying a request sent to its predecessor.
  const UniqueFd file = CreateSealedFile("larder-channel", sizeof(Channel));
  const Mapping new_channel(file.get(), sizeof(Channel), Mapping::Access::kReadWrite);
  HandshakeRequest request = CopyReaderSlots(channel(), *new_channel.data<Channel>());
  request.requests_write_access = read_only_ ? 0 : 1;
  channel_.MapFile(file.get());

  request_sent_ns_ = ReadClockNs();
  // A daemon that closed the socket may have sent a rejection first.
  if (!SendPacket(socket_.get(), std::as_bytes(std::span(&request, 1)), std::array{file.get()}) &&
      errno != EPIPE && errno != ECONNRESET) {
    return Fail(MakeConnectError(dir_, errno));
  }
  phase_ = Phase::kAwaitingResponse;
  return {};
}

Result<void> Connection::ReceiveHandshakeResponse(const ForkLock& fork_lock) {
  HandshakeResponse response;
  std::vector<UniqueFd> fds;
  ssize_t size = 0;
  // A daemon that rejects without reading the request causes one ECONNRESET before its response.
  do {
    size = ReceivePacket(socket_.get(), std::as_writable_bytes(std::span(&response, 1)), fds);
  } while (size < 0 && errno == ECONNRESET);
  if (size < 0 && errno == EAGAIN) return {};
  if (size <= 0) return Fail(MakeConnectError(dir_, ECONNRESET));
  if (response.magic != kSegmentMagic || response.versions != Versions() ||
      size != sizeof response) {
    return Fail(MakeVersionMismatchError(dir_, response.versions));
  }
  response.reason.back() = '\0';
  switch (response.status) {
    case HandshakeStatus::kDenied:
      return Fail({ErrorCode::kPermissionDenied, response.reason.data()});
    case HandshakeStatus::kIncompatible:
      return Fail({ErrorCode::kIncompatible, response.reason.data()});
    case HandshakeStatus::kBusy:
      return Fail({ErrorCode::kUnavailable, response.reason.data()});
    case HandshakeStatus::kReadOnly:
    case HandshakeStatus::kReadWrite:
      break;
  }
  if (fds.size() != kHandshakeFdCount) return Fail(MakeConnectError(dir_, EMFILE));
  CompleteHandshake(response, fds, fork_lock);
  return {};
}

void Connection::CompleteHandshake(const HandshakeResponse& response, std::span<UniqueFd> fds,
                                   const ForkLock& /*fork_lock*/) {
  ::fstat(fds[kInstanceFd].get(), &instance_file_status_);
  auto mapping = SegmentMapping::GetOrCreate(response, fds, request_sent_ns_);
  mapping->pins().AdoptFile(std::move(fds[kPinsFd]), dir_);
  if (mappings_.empty() || mappings_.back() != mapping) {
    if (!mappings_.empty()) mappings_.back()->Retire();
    mappings_.push_back(std::move(mapping));
  }
  write_error_.reset();
  if (response.status == HandshakeStatus::kReadOnly) {
    write_error_ = Error{ErrorCode::kPermissionDenied, response.reason.data()};
  }
  ring_ = RingWriter(channel(), socket_.get());
  phase_ = Phase::kConnected;
  next_attempt_ns_.store(0, std::memory_order_relaxed);
  retry_delay_ns_ = 0;
  if (response.mirror_scope && (scopes_.empty() || scopes_.front() != response.mirror_scope)) {
    scopes_.push_front(response.mirror_scope);
  }
  mirror_scope_.store(response.mirror_scope ? &scopes_.front() : nullptr,
                      std::memory_order_release);
  mapping_.store(mappings_.back().get(), std::memory_order_release);
  instance_.store(response.instance, std::memory_order_release);
}

void Connection::Drop() {
  const ForkLock lock;
  Disconnect();
}

void Connection::Disconnect() {
  if (posted_writes_.has_pending())
    posted_writes_.CancelPending(ring_, dir_, MakeDisconnectError(dir_));
  posted_writes_.ResetPositions();
  socket_.Reset();
  phase_ = Phase::kDisconnected;
}

void Connection::AfterForkInChild() noexcept {
  // The mutex's owner, if any, is a thread that does not exist in the child.
  std::construct_at(&mutex_);
  lock_waiter_count_.store(0, std::memory_order_relaxed);
  // The parent reports its posted writes, and the mutex's owner may have been modifying them.
  std::construct_at(&posted_writes_);
  // The socket must close when the parent exits, and only the parent may use the ring.
  Disconnect();
  channel_.MapAnonymous();
  instance_.store(kNoInstance, std::memory_order_relaxed);
  next_attempt_ns_.store(0, std::memory_order_relaxed);
  retry_delay_ns_ = 0;
}

}  // namespace larder
