#pragma once

#include <cstdint>

#include "daemon/clients/permissions.h"
#include "daemon/eviction/policy.h"
#include "proto/segment/mirror.h"

namespace larder {

inline constexpr std::uint64_t kMinMaxmemory = std::uint64_t{64} << 10;

// Resolved settings: sizes in bytes, and groups as GIDs.
struct CacheSettings {
  std::uint64_t maxmemory = 0;  // Bytes, at least kMinMaxmemory.
  EvictionSettings eviction;
  AccessGroups groups;
  // The size to which the segment can grow without a restart, or 0 to derive it from host memory.
  std::uint64_t segment_bytes = 0;
  MirrorScope mirrored;  // Read only at startup. An upstream::NearCache serves these keys.
};

}  // namespace larder
