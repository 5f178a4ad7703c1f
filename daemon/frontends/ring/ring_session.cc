#include "daemon/frontends/ring/ring_session.h"

#include <poll.h>

#include <algorithm>
#include <cstring>

#include "proto/base/fault_point.h"
#include "proto/base/waiting.h"

namespace larder {
namespace {

constexpr std::uint32_t kPrefetchedBytes = 8 * kKiB;
// The kernel takes several times longer to end a process and to report that to another.
constexpr std::int64_t kMinExitLatencyNs = 20 * kNsPerUs;

}  // namespace

RingSession::RingSession(int socket, int channel_fd, const HandshakeRequest& request,
                         ClientInfo info, ClientRegistry& registry)
    : mapping_(channel_fd, sizeof(Channel), Mapping::Access::kReadWrite),
      channel_(*mapping_.data<Channel>()),
      sender_{.id = info.id},
      socket_(socket),
      info_(std::move(info)),
      registry_(registry) {
  info_.hits = request.hits;
  info_.misses = request.misses;
  channel_.daemon_cpu.store(published_cpu_, std::memory_order_relaxed);
  registry_.AddClient(info_.id, [this] { return GetClientInfo(); });
}

RingSession::ServeResult RingSession::ServeFrame(Engine& engine, Frame& scratch,
                                                 std::uint32_t bytes, int cpu) {
  if (bytes % kCacheLine != 0 || bytes > kMaxFrameBytes) return ServeResult::kCorrupt;
  const std::int64_t timed_from_ns = ++frame_count_ % kEventsPerSample == 0 ? ReadClockNs() : 0;
  const FrameHeader& header = channel_.GetFrame(position_);
  const std::span payload(channel_.GetPayload(position_), bytes - sizeof header);
  // Every line has to come from the client's cache.
  for (std::uint32_t offset = kCacheLine; offset < std::min(bytes, kPrefetchedBytes);
       offset += kCacheLine) {
    PrefetchLine(reinterpret_cast<const char*>(&header) + offset);
  }
  client_cpu_ = header.client_cpu.load(std::memory_order_relaxed);
  if (cpu != published_cpu_) {
    published_cpu_ = cpu;
    channel_.daemon_cpu.store(cpu, std::memory_order_relaxed);
  }

  const std::uint64_t start = std::exchange(position_, position_ + bytes);
  if (!scratch.Decode(payload, header.request_count.load(std::memory_order_relaxed))) {
    return ServeResult::kCorrupt;
  }
  {
    // Marked taken under the mutex, so that a write sent after this one's timeout is ordered later.
    const LockedStore store = engine.LockStore();
    channel_.started_position.store(position_, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    HitFaultPoint("ring.taken");
    const bool cancelled = start < channel_.cancelled_position.load(std::memory_order_relaxed) ||
                           (!scratch.is_posted() && IsSenderDead(store.locked_at_ns()));
    if (cancelled) {
      scratch.Clear();
      AbortChunkedWrite(*store);
      // The sender may not know that it cancelled in time.
      channel_.replies[0].status = Status::kInProgress;
    }
    scratch.Apply(*store, sender_, channel_.replies);
    if (scratch.has_rejected_posted_write()) [[unlikely]] {
      RecordRejection(start);
    }
    HitFaultPoint("ring.applied");
    channel_.completed_position.store(static_cast<std::uint32_t>(position_),
                                      std::memory_order_release);
    info_.writes += scratch.write_count();
    last_frame_ms_ = store->now_ms();
    if (timed_from_ns != 0) [[unlikely]] {
      store->write_latency().Add(static_cast<double>(ReadClockNs() - timed_from_ns) / kNsPerUs);
    }
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (channel_.client_sleeping.load(std::memory_order_relaxed) != 0)
    FutexWake(channel_.completed_position);
  return ServeResult::kServed;
}

// Another process may have seen the sender die and then written the same key. A frame that is not
// posted is sent after the previous one has finished, so a recent previous frame rules that out.
bool RingSession::IsSenderDead(std::int64_t now_ns) {
  pollfd peer{socket_, POLLRDHUP};
  const bool dead = now_ns - alive_at_ns_ > kMinExitLatencyNs && ::poll(&peer, 1, 0) > 0;
  if (!dead) alive_at_ns_ = now_ns;
  return dead;
}

void RingSession::RecordRejection(std::uint64_t frame_position) {
  char* request = channel_.GetPayload(frame_position);
  RequestHeader header{};
  std::memcpy(&header, request, sizeof header);
  header.flags |= kRejected;
  header.operand = channel_.replies[0].number;
  header.extra = static_cast<std::int64_t>(channel_.replies[0].status);
  std::memcpy(request, &header, sizeof header);
  channel_.rejection_count.fetch_add(1, std::memory_order_relaxed);
}

void RingSession::Drain(Engine& engine, Frame& scratch, int cpu) {
  // At most kRingBytes, since another process may still be writing to the ring.
  const std::uint64_t end = position_ + kRingBytes;
  while (position_ < end && ServeNextFrame(engine, scratch, cpu) == ServeResult::kServed) {
  }
}

void RingSession::StartPolling() { channel_.daemon_listening.store(1, std::memory_order_relaxed); }

bool RingSession::TryStopPolling() {
  channel_.daemon_listening.store(0, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (channel_.GetFrame(position_).bytes.load(std::memory_order_relaxed) == 0) return true;
  StartPolling();
  return false;
}

std::span<const ReaderSlot> RingSession::GetReaders() const {
  const std::uint32_t count = channel_.reader_count.load(std::memory_order_relaxed);
  return std::span(channel_.readers).first(std::min(count, kReaderSlots));
}

ClientInfo RingSession::GetClientInfo() const {
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  for (const ReaderSlot& reader : GetReaders()) {
    hits += reader.hits.load(std::memory_order_relaxed);
    misses += reader.misses.load(std::memory_order_relaxed);
  }
  ClientInfo info = info_;
  info.hits = hits - std::min<std::uint64_t>(hits, info_.hits);
  info.misses = misses - std::min<std::uint64_t>(misses, info_.misses);
  return info;
}

void RingSession::CollectSamples(SampleBatch& batch) {
  for (std::size_t ring = 0; ring < std::min(GetReaders().size(), sample_cursors_.size()); ++ring) {
    batch.AddReportedReads(channel_.samples[ring], sample_cursors_[ring]);
  }
}

void RingSession::AppendHazardRanges(std::vector<ByteRange>& ranges) const {
  const auto load = [](const std::atomic<std::uint64_t>& field, std::uint64_t limit) {
    return std::min(field.load(std::memory_order_relaxed), limit);
  };
  for (const ReaderSlot& reader : GetReaders()) {
    const std::uint64_t home_offset = load(reader.home_offset, 2 * kMaxSegmentBytes);
    if (home_offset == 0) continue;
    ranges.push_back({home_offset, (kMaxDisplacement + 1) * sizeof(Bucket)});
    ranges.push_back({load(reader.entry_offset, kMaxSegmentBytes), EntryHeader::kMaxEntryBytes});
    ranges.push_back(
        {load(reader.body_offset, kMaxSegmentBytes), load(reader.body_size, kMaxValueBytes)});
  }
}

}  // namespace larder
