#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "proto/base/bytes.h"
#include "proto/base/mapping.h"
#include "proto/segment/entry.h"

namespace larder {

// For each group of buckets, a time before which none of its entries expires. It lets expiry and
// the volatile policies skip most of the index. A hint may be early, never late.
class ExpiryHints {
 public:
  static constexpr std::uint64_t kGroupBuckets = 8;
  static constexpr Deadline kNever = std::numeric_limits<Deadline>::max();

  explicit ExpiryHints(std::uint64_t bucket_count)
      : hints_(bucket_count / kGroupBuckets * sizeof(Hint), Mapping::Access::kReadWrite) {}

  // kNever if the bucket's group has no entry with a TTL.
  Deadline GetEarliestDeadline(std::uint64_t bucket) const {
    const Hint hint = GetHint(bucket);
    return hint == 0 ? kNever : Deadline{kEarliestHint - hint} << kUnitShift;
  }

  void RecordDeadline(std::uint64_t bucket, Deadline deadline) {
    if (deadline == kNever) return;
    const Hint hint = kEarliestHint - std::min<Deadline>(deadline >> kUnitShift, kEarliestHint - 1);
    if (hint > GetHint(bucket)) GetHint(bucket) = hint;
    earliest_recorded_ = std::min(earliest_recorded_, deadline);
  }
  // Call when an entry with a TTL moves from bucket `from` to bucket `to`.
  void PropagateHint(std::uint64_t to, std::uint64_t from) {
    if (to / kGroupBuckets != from / kGroupBuckets) RecordDeadline(to, GetEarliestDeadline(from));
  }
  void Prefetch(std::uint64_t bucket) const { PrefetchLine(&GetHint(bucket)); }
  void Clear(std::uint64_t bucket) { GetHint(bucket) = 0; }

  // Copies `count` buckets' hints. `from`, `to` and `count` are multiples of kGroupBuckets.
  void CopyFrom(const ExpiryHints& source, std::uint64_t from, std::uint64_t to,
                std::uint64_t count) {
    std::copy_n(&source.GetHint(from), count / kGroupBuckets, &GetHint(to));
    earliest_recorded_ = source.earliest_recorded_;
  }

  // The earliest deadline passed to RecordDeadline since the last ResetEarliestRecorded.
  Deadline earliest_recorded() const { return earliest_recorded_; }
  void ResetEarliestRecorded() { earliest_recorded_ = kNever; }

 private:
  // Counts down in units of 128 ms, so that zero-filled memory means kNever.
  using Hint = std::uint32_t;
  static constexpr Hint kEarliestHint = std::numeric_limits<Hint>::max();
  static constexpr unsigned kUnitShift = 7;

  Hint& GetHint(std::uint64_t bucket) const { return hints_.data<Hint>()[bucket / kGroupBuckets]; }

  Mapping hints_;
  Deadline earliest_recorded_ = kNever;
};

}  // namespace larder
