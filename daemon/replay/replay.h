#pragma once

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <stdexcept>

#include "daemon/eviction/policy.h"
#include "daemon/replay/capacity.h"
#include "daemon/replay/progress.h"
#include "daemon/replay/trace.h"
#include "daemon/store/store.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder::replay {

struct ReplayOptions {
  EvictionSettings eviction;
  std::uint64_t seed = 1;
  std::uint64_t requests_per_second = 100'000;
};

inline std::uint64_t ComputeMaxmemory(const Trace& trace, Capacity capacity) {
  // An upper bound for Unit::kEntries, including index growth.
  constexpr std::uint64_t kMaxBytesPerEntry = 128;
  const std::uint64_t maxmemory =
      capacity.unit == Unit::kBytes
          ? capacity.amount
          : std::min(capacity.amount, trace.keys.size()) * kMaxBytesPerEntry + kMiB;
  const std::uint64_t half_of_ram = ::sysconf(_SC_PHYS_PAGES) * ::getpagesize() / 2;
  if (maxmemory > half_of_ram && ComputeWorkingSetSize(trace, Unit::kBytes) > half_of_ram) {
    throw std::runtime_error(FormatText(
        "replaying a cache of {} takes that much memory, which is over half of this host's; use "
        "a smaller --maxmemory, or --entries",
        FormatSize(maxmemory)));
  }
  return std::min(maxmemory, 2 * half_of_ram);
}

// Reads each request's key from an empty Store, writes it after a miss, and returns the miss count.
// Under a volatile policy every key has the same long TTL. Throws if the host is out of memory.
inline std::uint64_t ReplayTrace(const Trace& trace, Capacity capacity,
                                 const ReplayOptions& options, const ProgressCallback& progress) {
  constexpr std::int64_t kTtlMs = std::int64_t{1} << 42;
  const bool by_bytes = capacity.unit == Unit::kBytes;
  const std::uint64_t maxmemory = ComputeMaxmemory(trace, capacity);
  Store store(SegmentFile::CreatePrivate(
                  std::clamp(std::bit_ceil(8 * maxmemory), kMinSegmentBytes, kMaxSegmentBytes),
                  options.seed),
              0, options.seed);
  store.Configure(maxmemory, options.eviction);
  if (!by_bytes) store.SetMaxKeys(capacity.amount);

  // Untouched zero pages, which use no memory.
  const Mapping values(kMaxValueBytes, Mapping::Access::kRead);
  std::uint64_t misses = 0;
  for (std::uint64_t i = 0; i < trace.requests.size(); ++i) {
    if (i % kRequestsPerProgressUpdate == 0) {
      progress(i);
      if (by_bytes) store.Maintain();
    }
    store.SetTime(static_cast<std::int64_t>(i * 1000 / options.requests_per_second));
    const Request& request = trace.requests[i];
    // With Unit::kEntries all entries have one size: the key's index, and an empty value.
    const Key key =
        store.MakeKey(by_bytes ? std::string_view(trace.keys[request.key_index])
                               : std::string_view(reinterpret_cast<const char*>(&request.key_index),
                                                  sizeof request.key_index));
    if (store.Get(key)) continue;
    ++misses;
    const Status status =
        store.Set(key, {values.data(), by_bytes ? request.value_size : 0},
                  {.deadline = options.eviction.policy.volatile_only ? store.now_ms() + kTtlMs
                                                                     : kNoDeadline});
    if (status == Status::kHostMemoryFull) {
      throw std::runtime_error("the host ran out of memory; use a smaller cache size");
    }
  }
  return misses;
}

}  // namespace larder::replay
