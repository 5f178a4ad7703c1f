#include "daemon/eviction/evictor.h"

#include <algorithm>

namespace larder {
namespace {

constexpr std::uint32_t kGoldenStride = 0x9E3779B9;
constexpr std::uint32_t kPrefetchStrides = 4;
constexpr std::uint64_t kPrefetchBuckets = 8;
// Ties are broken at random. Otherwise a full bucket would lose keys no faster than a sparse one,
// and runs of full buckets would grow without bound.
constexpr unsigned kTieBits = 8;

}  // namespace

void Evictor::Configure() {
  pool_.Clear();
  eligible_bits_ = history_.settings().policy.SelectEvictable(~std::uint64_t{0}, Slot::kHasTtl);
  if (history_.settings().policy.ranking != Ranking::kAdaptive) {
    adaptive_.reset();
  } else if (!adaptive_) {
    adaptive_ = std::make_unique<AdaptivePolicy>(index_, history_, random_.Next());
  }
}

void Evictor::VisitEntries(std::int64_t entry_count) {
  if (entry_count == 0 || eligible_count() == 0) return;
  excluded_offset_ = 0;
  pending_samples_ += std::min(entry_count, static_cast<std::int64_t>(eligible_count()));
  FillPool();
}

void Evictor::FillPool() {
  // Both methods eventually reach every bucket, so this finds even the last eligible entry.
  while (pending_samples_ > 0 || pool_.empty()) {
    pending_samples_ =
        std::max(pending_samples_ - (adaptive_ ? AdvanceSweep() : SampleNextBucket()),
                 -std::int64_t{kSlotsPerBucket});
  }
}

SlotId Evictor::ChooseVictim(Slot excluded_slot) {
  excluded_offset_ = 0;
  const std::uint64_t candidate_count = eligible_count() - (IsEligible(excluded_slot) ? 1 : 0);
  if (candidate_count == 0) return kNoSlot;
  excluded_offset_ = excluded_slot.offset();

  pending_samples_ += std::min<std::int64_t>(
      adaptive_ ? AdaptivePolicy::kVisitsPerVictim : history_.settings().samples,
      static_cast<std::int64_t>(candidate_count));
  while (true) {
    FillPool();
    const CandidatePool::Candidate best = pool_.TakeBest();
    if (!index_.IsLive(best.id / kLanes)) continue;
    const Slot slot = index_.slot(best.id);
    if (slot.offset() == best.offset && IsEligible(slot) &&
        ComputeRank(best.id) <= best.rank >> kTieBits) {
      return best.id;
    }
  }
}

std::uint64_t Evictor::ComputeRank(SlotId id) {
  switch (history_.settings().policy.ranking) {
    case Ranking::kLfu:
      return history_.ComputeLfuRank(index_.word(id).load(std::memory_order_relaxed));
    case Ranking::kTtl:
      return index_.entry(id).header.deadline;
    case Ranking::kRandom:
      return 0;
    case Ranking::kAdaptive:
      return adaptive_->ComputeRank(index_.word(id).load(std::memory_order_relaxed),
                                    index_.slot(id));
    case Ranking::kNone:
    case Ranking::kLru:
    case Ranking::kLrm:
      break;
  }
  return history_.ComputeLruRank(index_.word(id).load(std::memory_order_relaxed));
}

std::int64_t Evictor::SampleNextBucket() {
  const std::uint64_t buckets = index_.live_bucket_count();
  phase_ += kGoldenStride;
  std::uint64_t n = phase_ * buckets >> 32;
  if (HasFewWithTtl()) return SampleNextGroupWithTtl(n);
  const std::uint32_t prefetch_phase = phase_ + kPrefetchStrides * kGoldenStride;
  const std::uint64_t prefetch_bucket = index_.GetLiveBucket(prefetch_phase * buckets >> 32);
  index_.segment().PrefetchHome(prefetch_bucket);
  return SampleBucket(index_.GetLiveBucket(n));
}

std::int64_t Evictor::AdvanceSweep() {
  if (hand_ >= index_.live_bucket_count()) {
    hand_ = 0;
    adaptive_->EndSweep();
  }
  const std::uint64_t previous_hand = hand_;
  const std::int64_t visit_count =
      HasFewWithTtl() ? SampleNextGroupWithTtl(hand_) : VisitBucket(index_.GetLiveBucket(hand_++));
  if (hand_ <= previous_hand) adaptive_->EndSweep();
  adaptive_->CountVisits(visit_count, eligible_count());
  return visit_count;
}

std::int64_t Evictor::SampleNextGroupWithTtl(std::uint64_t& cursor) {
  constexpr std::uint64_t kGroup = ExpiryHints::kGroupBuckets;
  const std::uint64_t buckets = index_.live_bucket_count();
  for (std::uint64_t n = cursor / kGroup * kGroup;; n = n + kGroup < buckets ? n + kGroup : 0) {
    const std::uint64_t first = index_.GetLiveBucket(n);
    if (index_.hints().GetEarliestDeadline(first) == ExpiryHints::kNever) continue;
    std::int64_t sample_count = 0;
    bool has_ttl = false;
    for (std::uint64_t bucket = first; bucket < first + kGroup; ++bucket) {
      sample_count += adaptive_ ? VisitBucket(bucket) : SampleBucket(bucket);
      for (unsigned lane = 1; lane < kLanes; ++lane) {
        has_ttl |= index_.slot(bucket * kLanes + lane).has_ttl();
      }
    }
    if (!has_ttl) index_.hints().Clear(first);
    if (sample_count == 0) continue;
    cursor = n + kGroup;
    return sample_count;
  }
}

std::int64_t Evictor::SampleBucket(std::uint64_t bucket) {
  std::int64_t sample_count = 0;
  for (SlotId id = bucket * kLanes + 1; id < (bucket + 1) * kLanes; ++id) {
    const Slot slot = index_.slot(id);
    if (!IsEligible(slot)) continue;
    ++sample_count;
    const std::uint64_t rank = ComputeRank(id) << kTieBits | random_.NextBelow(1U << kTieBits);
    if (pool_.CanAccept(rank)) AddCandidate(rank, id, slot);
  }
  return sample_count;
}

std::int64_t Evictor::VisitBucket(std::uint64_t bucket) {
  index_.segment().PrefetchHome(bucket + kPrefetchBuckets);
  // A mask avoids a mispredicted branch for each empty slot.
  unsigned lanes = 0;
  for (unsigned lane = 1; lane < kLanes; ++lane) {
    lanes |= static_cast<unsigned>(IsEligible(index_.slot(bucket * kLanes + lane))) << lane;
  }
  std::int64_t visit_count = 0;
  for (; lanes != 0; lanes &= lanes - 1, ++visit_count) {
    const SlotId id = bucket * kLanes + std::countr_zero(lanes);
    // No tie-breaking is needed: a sweep evicts in proportion to the entries that it visits.
    const Slot slot = index_.slot(id);
    const std::uint64_t rank = adaptive_->ComputeRank(adaptive_->VisitEntry(id), slot) << kTieBits;
    if (pool_.CanAccept(rank)) AddCandidate(rank, id, slot);
  }
  return visit_count;
}

void Evictor::AddCandidate(std::uint64_t rank, SlotId id, Slot slot) {
  pool_.Add({rank, id, slot.offset()});
  // Eviction reads the entry's header.
  index_.segment().PrefetchEntry(slot);
}

}  // namespace larder
