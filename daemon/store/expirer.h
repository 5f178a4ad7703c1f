#pragma once

#include <cstdint>

#include "daemon/store/keyspace.h"

namespace larder {

// Reclaims expired entries, in passes over the bucket groups whose expiry hints are due.
class Expirer {
 public:
  explicit Expirer(Keyspace& keys) : keys_(keys) {}

  // Whether any entry may have expired.
  bool IsDue(std::int64_t now_ms) const {
    return std::min(earliest_remaining_, keys_.index().hints().earliest_recorded()) <= now_ms;
  }

  // Examines about `budget` entries. True if that ended a pass.
  bool Run(std::int64_t now_ms, std::int64_t budget);

  // Erases the entry if it has expired and any grace period is over.
  bool ExpireIfDue(SlotId id, std::int64_t now_ms) {
    const Index& index = keys_.index();
    if (!HasPassed(index.entry(id).grace_deadline(), now_ms)) return false;
    Expire(id);
    return true;
  }
  void Expire(SlotId id) {
    keys_.Erase(id);
    ++expired_count_;
  }

  std::uint64_t expired_count() const { return expired_count_; }

 private:
  std::int64_t ExpireGroup(std::uint64_t first_bucket, std::int64_t now_ms);

  Keyspace& keys_;
  std::uint64_t cursor_ = 0;
  std::uint64_t pass_length_ = 0;
  // With the minimum of the hints added since, a lower bound on all deadlines.
  Deadline earliest_remaining_ = ExpiryHints::kNever;
  Deadline earliest_skipped_ = ExpiryHints::kNever;  // In this pass.
  std::uint64_t pass_geometry_ = 0;                  // The geometry when this pass began.
  std::uint64_t expired_count_ = 0;
};

}  // namespace larder
