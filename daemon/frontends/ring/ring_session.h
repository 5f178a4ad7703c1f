#pragma once

#include <cstdint>
#include <vector>

#include "daemon/clients/client_registry.h"
#include "daemon/engine/engine.h"
#include "daemon/frontends/ring/frame.h"
#include "proto/base/mapping.h"
#include "proto/ipc/channel.h"
#include "proto/ipc/handshake.h"

namespace larder {

// The daemon's end of one client's channel. The ring server's thread calls it; other threads may
// call the const methods.
class RingSession {
 public:
  enum class ServeResult { kNoFrame, kServed, kCorrupt };

  // `info` has the client's identity. The session is in `registry` for as long as it exists, and
  // does not own `socket`. Throws std::system_error.
  RingSession(int socket, int channel_fd, const HandshakeRequest& request, ClientInfo info,
              ClientRegistry& registry);
  ~RingSession() { registry_.RemoveClient(info_.id); }

  ServeResult ServeNextFrame(Engine& engine, Frame& scratch, int cpu) {
    const std::uint32_t bytes = channel_.GetFrame(position_).bytes.load(std::memory_order_acquire);
    return bytes == 0 ? ServeResult::kNoFrame : ServeFrame(engine, scratch, bytes, cpu);
  }

  // Executes the frames that the client posted before it disconnected.
  void Drain(Engine& engine, Frame& scratch, int cpu);

  void StartPolling();
  // Tells the client to notify through the socket. Fails if a frame has arrived.
  bool TryStopPolling();
  // Makes the client notify for its next frame, so that it detects the closed socket immediately.
  void MarkClosed() { channel_.daemon_listening.store(0, std::memory_order_relaxed); }

  // The CPU that the last frame was sent from.
  int client_cpu() const { return client_cpu_; }

  bool may_write() const { return info_.may_write; }
  bool has_chunked_write() const { return sender_.chunked_write.is_active(); }
  std::int64_t last_frame_ms() const { return last_frame_ms_; }
  void AbortChunkedWrite(Store& store) { store.AbortWrite(sender_.chunked_write); }
  void EndLeases(Store& store) const { store.leases().EndByClient(sender_.id); }

  ClientInfo GetClientInfo() const;
  void AppendHazardRanges(std::vector<ByteRange>& ranges) const;
  // Any thread may call this with the store locked.
  void CollectSamples(SampleBatch& batch);

 private:
  ServeResult ServeFrame(Engine& engine, Frame& scratch, std::uint32_t bytes, int cpu);
  bool IsSenderDead(std::int64_t now_ns);
  void RecordRejection(std::uint64_t frame_position);
  std::span<const ReaderSlot> GetReaders() const;

  Mapping mapping_;
  Channel& channel_;
  std::uint64_t position_ = 0;
  int client_cpu_ = -1;
  int published_cpu_ = -1;
  SenderState sender_;
  std::int64_t last_frame_ms_ = 0;
  const int socket_;
  std::int64_t alive_at_ns_ = 0;
  ClientInfo info_;  // Its hits and misses are the initial values of the client's counters.
  ClientRegistry& registry_;
  // Starts at a different point for each client, so that short-lived ones are sampled fairly.
  std::uint64_t frame_count_ = info_.id;
  std::array<std::uint32_t, kSampleRings> sample_cursors_{};
};

}  // namespace larder
