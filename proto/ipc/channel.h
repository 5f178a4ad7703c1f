// The memory that one client shares with the daemon: a ring of request frames, the replies to the
// latest frame, and its threads' reader slots. The client creates it, and may write anything
// anywhere in it at any time, so the daemon keeps its own positions and checks what it reads.
//
// A position is a byte count since the connection began. A frame starts at its position modulo
// kRingBytes and is contiguous: it extends past kRingBytes instead of wrapping.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "proto/base/limits.h"
#include "proto/ipc/request.h"
#include "proto/segment/read_samples.h"
#include "proto/segment/reader_slot.h"

namespace larder {

inline constexpr std::uint32_t kRingBytes = 128 * kKiB;
inline constexpr std::uint32_t kMaxFrameBytes = 68 * kKiB;
inline constexpr std::uint32_t kMaxFrameRequests = 64;
inline constexpr std::uint32_t kReaderSlots = 256;
inline constexpr std::uint32_t kSampleRings = 8;

// Followed by `request_count` requests.
struct FrameHeader {
  // Whole cache lines, header included; zero while there is no frame. The client clears the next
  // frame's, then stores this one with release, which pairs with the daemon's acquire load.
  std::atomic<std::uint32_t> bytes;
  std::atomic<std::uint16_t> request_count;
  std::atomic<std::int16_t> client_cpu;  // A peer on the same CPU must not spin.
};

// Each of three pairs is a store, a full fence and a load of the other side's word, so that at
// least one side sees the other:
//   FrameHeader::bytes and daemon_listening   the daemon never sleeps with a frame pending
//   completed_position and client_sleeping    the client never sleeps with a reply pending
//   started_position and cancelled_position   a frame reported as cancelled is never applied
struct Channel {
  // Rarely written. If zero, the client wakes the daemon by sending one byte on the socket.
  alignas(2 * kCacheLine) std::atomic<std::uint32_t> daemon_listening;
  std::atomic<std::int32_t> daemon_cpu;
  std::atomic<std::uint64_t> cancelled_position;  // Frames before this position are skipped.
  std::atomic<std::uint32_t> reader_count;        // Higher slots were never used.

  alignas(2 * kCacheLine) std::atomic<std::uint32_t> client_sleeping;

  // The end of the last frame that the daemon began.
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> started_position;

  // The end of the last finished frame, modulo 2^32, and a futex. The daemon's release store pairs
  // with the client's acquire load, covering the replies and the writes themselves.
  alignas(2 * kCacheLine) std::atomic<std::uint32_t> completed_position;
  std::array<Reply, kMaxFrameRequests> replies;
  // The number of rejected posted requests, ordered by completed_position. Later frames overwrite
  // `replies`, so such a request gets kRejected, and its reply replaces its operand and extra.
  std::atomic<std::uint32_t> rejection_count;

  std::array<ReaderSlot, kReaderSlots> readers;
  alignas(2 * kCacheLine) std::array<char, kRingBytes + kMaxFrameBytes> ring;
  std::array<SampleRing, kSampleRings> samples;  // By reader slot, modulo kSampleRings.

  FrameHeader& GetFrame(std::uint64_t position) {
    return *reinterpret_cast<FrameHeader*>(&ring[position % kRingBytes]);
  }
  char* GetPayload(std::uint64_t position) {
    return &ring[position % kRingBytes + sizeof(FrameHeader)];
  }
};

inline constexpr std::uint32_t kMaxPayloadBytes = kMaxFrameBytes - sizeof(FrameHeader);

constexpr std::uint64_t ComputeRequestBytes(std::uint64_t key_size, std::uint64_t value_size) {
  return RoundUp(sizeof(RequestHeader) + key_size + value_size, 8);
}
static_assert(ComputeRequestBytes(kMaxKeyBytes, 0) <= kMaxPayloadBytes);

}  // namespace larder
