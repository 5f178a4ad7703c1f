#include "client/connection/errors.h"

#include <cerrno>
#include <system_error>

#include "proto/base/clock.h"
#include "proto/ipc/handshake.h"

namespace larder {

Error MakeConnectError(const std::filesystem::path& dir, int error_number) {
  const std::string cause = " (" + std::generic_category().message(error_number) + "); ";
  switch (error_number) {
    case EACCES:
    case EPERM:
      return {ErrorCode::kPermissionDenied,
              "no permission to access the cache in " + dir.string() + cause +
                  "this user needs search permission on the directory"};
    case EMFILE:
    case ENFILE:
    case ETOOMANYREFS:
      return {ErrorCode::kUnavailable, "cannot connect to the cache in " + dir.string() + cause +
                                           "raise the limit on open files (ulimit -n)"};
    default:
      return {ErrorCode::kUnavailable,
              "no daemon is serving " + dir.string() + cause +
                  "start larderd, or set --dir or LARDER_DIR to its runtime directory"};
  }
}

Error MakeDaemonTimeoutError(const std::filesystem::path& dir, std::int64_t timeout_ns) {
  return {ErrorCode::kUnavailable,
          "the daemon in " + dir.string() + " did not respond within " +
              std::to_string(timeout_ns / kNsPerMs) +
              " ms, and nothing was changed; check whether it is paused or overloaded"};
}

Error MakeDisconnectError(const std::filesystem::path& dir) {
  return {ErrorCode::kUnavailable,
          "the daemon in " + dir.string() +
              " stopped before it accepted this write, and nothing was changed; repeat the write"};
}

Error MakeInterruptedError() {
  return {ErrorCode::kInterrupted, "the wait was interrupted, and nothing was changed"};
}

Error MakeKeyTooLargeError(std::size_t size) {
  return {ErrorCode::kTooLarge, "the key has " + std::to_string(size) +
                                    " bytes and the limit is 65535; shorten or hash it"};
}

Error MakeOutcomeUnknownError(const std::filesystem::path& dir) {
  return {ErrorCode::kOutcomeUnknown,
          "the daemon in " + dir.string() +
              " died or stalled during this write, which applies completely or not at all; read "
              "the key, or repeat the write if that is safe"};
}

Error MakePartialDeleteError(const Error& cause, std::uint64_t deleted) {
  return {cause.code, "deleting by prefix stopped after " + std::to_string(deleted) +
                          " keys, so repeat it; in its last step, " + cause.message};
}

Error MakeVersionMismatchError(const std::filesystem::path& dir, const Versions& daemon_versions) {
  return {ErrorCode::kIncompatible,
          "the daemon in " + dir.string() + " uses " + DescribeVersionMismatch(daemon_versions)};
}

Error MakeMirroredKeyError(const std::string& operation, const std::string& remedy) {
  return {ErrorCode::kUnsupported,
          operation +
              " is not supported for mirrored keys, since it would affect this host only; " +
              remedy};
}

Error MakeReplyError(const Reply& reply) {
  const auto describe_limit = [&] {
    return "maxmemory is " + std::to_string(reply.number) + " bytes";
  };
  switch (reply.status) {
    case Status::kNotFound:
      return {ErrorCode::kNotFound, "no such key"};
    case Status::kExists:
      return {ErrorCode::kExists, "key exists"};
    case Status::kConflict:
      return {ErrorCode::kConflict, "the key was written after its token was read; read it again"};
    case Status::kNotAnInteger:
      return {ErrorCode::kNotAnInteger,
              "the stored value is not a decimal 64-bit integer; set or delete the key first"};
    case Status::kOverflow:
      return {ErrorCode::kOverflow, "the sum would overflow a 64-bit integer; reset the key"};
    case Status::kExceedsMaxMemory:
      return {ErrorCode::kTooLarge,
              "the value can never fit: " + describe_limit() +
                  ", which must also hold the index and the allocator's rounding; raise maxmemory "
                  "or store less"};
    case Status::kFullNoEviction:
      return {ErrorCode::kOutOfMemory,
              "the cache is full (" + describe_limit() +
                  ") and maxmemory-policy is noeviction; delete keys, raise maxmemory or choose a "
                  "policy that evicts, such as allkeys-adaptive"};
    case Status::kFullNoTtlKeys:
      return {ErrorCode::kOutOfMemory,
              "the cache is full (" + describe_limit() +
                  ") and its volatile policy finds too few keys with a TTL to evict; set TTLs, "
                  "raise maxmemory or choose an allkeys policy"};
    case Status::kFullOfUnevictable:
      return {
          ErrorCode::kOutOfMemory,
          "the value does not fit together with the index, the key's old value and other writes in "
          "flight (" +
              describe_limit() + "); delete the key first or raise maxmemory"};
    case Status::kHostMemoryFull:
      return {ErrorCode::kOutOfMemory,
              "/dev/shm is full although the cache is within maxmemory; free or enlarge /dev/shm "
              "(in Docker, --shm-size), or lower maxmemory"};
    case Status::kTooManyCollisions:
      return {ErrorCode::kOutOfMemory,
              "too many keys share this key's index bucket; use another key"};
    case Status::kStagingLost:
      return {ErrorCode::kUnavailable,
              "this process stalled during a large write, and the daemon aborted it; "
              "nothing was changed, so repeat it"};
    case Status::kFullOfPins:
      return {ErrorCode::kOutOfMemory,
              "the cache is full (" + describe_limit() +
                  ") of values that views hold; drop views (see pinned_bytes in `larder stats`) or "
                  "raise maxmemory"};
    case Status::kLeaseEnded:
      return {ErrorCode::kConflict,
              "the computed value was not stored, because it may be out of date: meanwhile the key "
              "was written or deleted, the connection ended, or another caller's loader finished "
              "first"};
    case Status::kTooManyLeases:
      return {ErrorCode::kOutOfMemory,
              "too many keys are being computed at once; finish or abandon leases sooner"};
    case Status::kMirrored:
      return {ErrorCode::kUnavailable,
              "a new daemon has changed which keys are mirrored from an upstream; nothing was "
              "changed, so try again"};
    case Status::kOk:
    case Status::kInProgress:
      break;
  }
  return {ErrorCode::kIncompatible,
          "unexpected status " + std::to_string(static_cast<int>(reply.status)) +
              " in the daemon's response; use liblarder and larderd of the same release"};
}

}  // namespace larder
