#pragma once

#include <cstdint>
#include <memory>

#include "daemon/eviction/access_recorder.h"
#include "daemon/eviction/adaptive_policy.h"
#include "daemon/eviction/candidate_pool.h"
#include "daemon/index/index.h"

namespace larder {

// Chooses victims as Redis does, by sampling into a pool, with two differences. A candidate is
// ranked again before eviction, and skipped if it was used meanwhile. Samples are whole buckets at
// a golden-ratio stride, which is uniform and allows prefetching. The adaptive policies visit the
// buckets in order instead, since they measure time in sweeps.
class Evictor {
 public:
  Evictor(Index& index, const AccessRecorder& history, std::uint64_t seed)
      : index_(index), history_(history), random_(seed) {}

  // Call after the history's settings change.
  void Configure();
  // Null under other policies.
  AdaptivePolicy* adaptive() const { return adaptive_.get(); }
  // How many entries the policy allows to be evicted.
  std::uint64_t eligible_count() const {
    return history_.settings().policy.SelectEvictable(index_.size(), index_.size_with_ttl());
  }
  // Trains an adaptive policy before the cache is full.
  void VisitEntries(std::int64_t entry_count);

  // Returns an evictable slot other than `excluded_slot`, or kNoSlot.
  SlotId ChooseVictim(Slot excluded_slot);

 private:
  bool IsEligible(Slot slot) const {
    return ((slot.bits & eligible_bits_) != 0) & (slot.offset() != excluded_offset_);
  }
  std::uint64_t ComputeRank(SlotId id);
  bool HasFewWithTtl() const {
    return history_.settings().policy.volatile_only &&
           index_.size_with_ttl() < index_.live_bucket_count() / 2;
  }
  void FillPool();
  void AddCandidate(std::uint64_t rank, SlotId id, Slot slot);
  // Each returns the number of eligible entries that it ranked.
  std::int64_t SampleNextBucket();
  std::int64_t AdvanceSweep();
  // Advances `cursor` past that group.
  std::int64_t SampleNextGroupWithTtl(std::uint64_t& cursor);
  std::int64_t SampleBucket(std::uint64_t bucket);
  std::int64_t VisitBucket(std::uint64_t bucket);

  Index& index_;
  const AccessRecorder& history_;
  FastRandom random_;
  CandidatePool pool_;
  std::unique_ptr<AdaptivePolicy> adaptive_;
  std::uint32_t phase_ = 0;
  std::uint64_t hand_ = 0;  // The sweep's next live bucket.
  std::int64_t pending_samples_ = 0;
  std::uint64_t eligible_bits_ = 0;  // An eligible slot has one of these bits.
  std::uint64_t excluded_offset_ = 0;
};

}  // namespace larder
