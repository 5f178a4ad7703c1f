// The requests and replies of a Channel.
#pragma once

#include <cstdint>

namespace larder {

enum class Op : std::uint8_t {
  kSet,
  kCompareAndSwap,  // operand: the token
  kDelete,
  kIncrement,  // operand: the delta; extra: the initial value of an absent key
  kExpire,
  kPersist,
  kSetIdleTime,   // operand: milliseconds
  kSetFrequency,  // operand: the counter
  kAppend,        // The next chunk of a staged value.
  // Deletes the next batch of keys with this prefix. operand: a ScanCursor token. The result is the
  // next token, with the deleted count in the bits above kScanTokenBits.
  kDeletePrefix,
  // In these three, operand is the client's lease id. ttl_ms: the lease timeout; extra: the grace
  // period. The result is kLeaseGranted, kKeyIsLive, or the age in ms of another client's lease.
  kAcquireLease,
  kSetUnderLease,
  kReleaseLease,
  // kSet, for loading a cache. operand: idle milliseconds, with kIsFrequency the counter, or
  // negative for no history; extra: about how many more keys will follow.
  kRestore,
  kLast = kRestore,
};

inline constexpr unsigned kScanTokenBits = 38;
inline constexpr std::int64_t kLeaseGranted = -1;
inline constexpr std::int64_t kKeyIsLive = -2;

// A value too large for one frame is staged: the client repeats the request with kStage (extra: the
// value's size) while the status is kInProgress, sends the value in kAppend chunks, and then sends
// the request with kCommit. Only the commit changes the key.
enum RequestFlag : std::uint8_t {
  kOnlyIfAbsent = 1,
  kOnlyIfPresent = 2,
  kKeepTtl = 4,
  kStage = 8,
  kCommit = 16,
  kPosted = 32,    // Asynchronous, and alone in its frame. See Channel::rejection_count.
  kRejected = 64,  // Set by the daemon.
  kIsFrequency = 128,
};

// Followed by the key and the value, then padding to a multiple of 8 bytes.
struct RequestHeader {
  Op op;
  std::uint8_t flags;
  std::uint16_t key_size;
  std::uint32_t value_size;
  std::int64_t ttl_ms;  // Zero for none.
  std::int64_t operand;
  std::int64_t extra;
};
static_assert(sizeof(RequestHeader) == 32);

enum class Status : std::uint8_t {
  kOk,
  kInProgress,  // Memory is being reclaimed.
  kNotFound,
  kExists,
  kConflict,
  kNotAnInteger,
  kOverflow,
  kExceedsMaxMemory,
  kFullNoEviction,
  kFullNoTtlKeys,
  kFullOfUnevictable,  // Only the index, the key's old value and writes in flight remain.
  kHostMemoryFull,
  kTooManyCollisions,
  kStagingLost,
  kFullOfPins,  // Values pinned by views occupy the required memory.
  kLeaseEnded,
  kTooManyLeases,
  kMirrored,  // The client's MirrorScope differs from the daemon's.
};

struct Reply {
  std::int64_t number = 0;  // The result, or maxmemory if rejected for lack of memory.
  Status status = Status::kOk;
};

}  // namespace larder
