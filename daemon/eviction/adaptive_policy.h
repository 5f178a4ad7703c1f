#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "daemon/eviction/access_recorder.h"
#include "daemon/eviction/ghost_table.h"
#include "daemon/eviction/recent_entry_protection.h"
#include "daemon/eviction/reuse_model.h"
#include "daemon/eviction/size_model.h"

namespace larder {

// The state of the adaptive policies, allocated only while one is selected. Readers only set an
// entry's used bit; this class does the rest as the Evictor sweeps the index.
class AdaptivePolicy {
 public:
  // So a sweep takes as long as replacing a sixteenth of the entries.
  static constexpr std::int64_t kVisitsPerVictim = 16;

  AdaptivePolicy(Index& index, const AccessRecorder& history, std::uint64_t seed)
      : index_(index), history_(history), random_(seed), size_model_(model_) {}

  void Prefetch(std::uint64_t hash) const { ghosts_.Prefetch(hash); }

  // Completes the word of an entry that is being inserted.
  AccessWord RecordInsert(AccessWord word, std::uint64_t hash, std::uint64_t charge) {
    const std::optional<std::uint32_t> ghost = ghosts_.Take(hash, sweep_);
    const auto new_class = static_cast<std::uint32_t>(
        std::ranges::count_if(kGhostShares, [this](float share) { return ghost_share_ > share; }));
    const std::uint32_t cell =
        ghost ? model_.RecordGhostHit(*ghost, static_cast<std::uint8_t>(random_.Next()))
              : ReuseModel::MakeCell(new_class, 0);
    // Not quite zero, which the share would approach through slow subnormal numbers.
    ghost_share_ += ((ghost ? 1 : 1e-9F) - ghost_share_) * kWeightOfLatestInsert;
    word = WithSizeClass(WithCell(word, cell), charge);
    guard_.RecordInsert(GetSizeClass(word), ghost.has_value());
    return word;
  }

  // Call just before the entry is evicted.
  void RecordEviction(SlotId id) {
    if (IsMuchLarger(ghost_budget_, ghosts_.bytes())) [[unlikely]] {
      ghosts_.Reset(ghost_budget_);
    }
    const AccessWord word = index_.word(id).load(std::memory_order_relaxed);
    ghosts_.Add(index_.segment().HashKey(index_.entry(id).key()), GetCell(word), sweep_);
    guard_.RecordEviction(word);
  }

  // Call just before the entry is deleted, to count a read since its last visit.
  void RecordDeletion(SlotId id) {
    const AccessWord word = index_.word(id).load(std::memory_order_relaxed);
    if (GetWordKind(word) == WordKind::kReuse && IsUsed(word)) size_model_.CountVisit(word);
  }

  // Records the entry's use, ages it, and returns its word. Call once per sweep.
  AccessWord VisitEntry(SlotId id) {
    std::atomic<AccessWord>& stored = index_.word(id);
    AccessWord word = stored.load(std::memory_order_relaxed);
    if (GetWordKind(word) != WordKind::kReuse || GetSizeClass(word) == 0) [[unlikely]] {
      word = ConvertWord(id, word);
    }
    // Reversed, a count falls below 256 / n exactly once in n sweeps.
    const std::uint8_t dither = kBitReversed[(sweep_ + id / kLanes) % kBitReversed.size()];
    size_model_.CountVisit(word);
    word = WithCell(word, model_.GetNextCell(GetCell(word), IsUsed(word), dither));
    stored.store(word, std::memory_order_relaxed);
    return word;
  }
  // `eligible_count` is the number of entries that a whole sweep visits.
  void CountVisits(std::int64_t visit_count, std::uint64_t eligible_count) {
    for (visits_until_ghost_scan_ -= visit_count; visits_until_ghost_scan_ < 0;
         visits_until_ghost_scan_ += kVisitsPerGhostScan) {
      ghosts_.ScanNextSet(model_, sweep_,
                          static_cast<double>(eligible_count) / kVisitsPerGhostScan);
    }
  }

  void EndSweep() {
    if (++sweep_ % ReuseModel::kSweepsPerTraining == 0) {
      guard_.UpdateHorizon(size_model_.Train(model_));
    }
    guard_.EndSweep();
  }

  // Expected hits per byte, then the time of last use. The lowest rank is evicted first. Protected
  // entries rank above all others.
  std::uint64_t ComputeRank(AccessWord word, Slot slot) const {
    if (IsUsed(word)) return std::numeric_limits<std::uint64_t>::max();
    const std::uint64_t score = guard_.IsProtected(word, slot) ? GetProtectedScore(GetCell(word))
                                                               : size_model_.GetScore(word);
    return score << kTickBits | (GetReuseTick(word, history_.clock().tick()) & kTickMask);
  }

  // Returns the ghost table's charge against maxmemory, which is reserved before the table is
  // allocated. It approaches the target for `eligible_count`, and grows by at most `free_bytes`.
  std::uint64_t UpdateGhostBudget(std::uint64_t eligible_count, std::uint64_t free_bytes) {
    const std::uint64_t target_bytes = eligible_count * kGhostBytesPerEntry;
    if (IsMuchLarger(ghosts_.bytes(), target_bytes)) ghosts_.Reset(0);
    ghost_budget_ = ghosts_.bytes() == 0 || IsMuchLarger(target_bytes, ghosts_.bytes())
                        ? std::min(target_bytes, ghost_budget_ + free_bytes)
                        : ghosts_.bytes();
    return ghost_budget_;
  }

 private:
  // Two ghosts.
  static constexpr std::uint64_t kGhostBytesPerEntry = 8;

  // A new key among other new keys is probably part of a scan. These shares divide the new classes.
  static constexpr std::array<float, ReuseModel::kNewClasses - 1> kGhostShares = {0.02F, 0.15F,
                                                                                  0.4F};
  static constexpr float kWeightOfLatestInsert = 0.08F;

  static constexpr std::int64_t kVisitsPerGhostScan = 256;
  static constexpr unsigned kTickBits = 36;
  static constexpr std::uint64_t kTickMask = (std::uint64_t{1} << kTickBits) - 1;
  static constexpr auto kBitReversed = [] {
    std::array<std::uint8_t, 256> reversed{};
    for (unsigned i = 1; i < reversed.size(); ++i) reversed[i] = reversed[i / 2] / 2 | (i & 1) << 7;
    return reversed;
  }();

  // Resizing clears the ghost table, so it happens only for a size difference this large.
  static constexpr bool IsMuchLarger(std::uint64_t a, std::uint64_t b) {
    return a > b + b / 2 + kCacheLine;
  }

  // By age and then by class, which is all that orders the entries after a switch from LFU.
  static std::uint32_t GetProtectedScore(std::uint32_t cell) {
    return SizeModel::kMaxScore - (cell % ReuseModel::kAges + 1) * ReuseModel::kClasses +
           ReuseModel::GetClass(cell);
  }

  // Converts a word left by another policy, a crash or a client to a complete kReuse word.
  AccessWord ConvertWord(SlotId id, AccessWord word) const {
    if (GetWordKind(word) != WordKind::kReuse) {
      constexpr std::uint64_t kTicksPerSweep = AccessRecorder::kTicksPerTurnover / kVisitsPerVictim;
      const std::uint64_t now = history_.clock().tick();
      const std::uint64_t last = history_.GetLastAccessTick(word);
      const std::uint32_t counter = GetWordKind(word) == WordKind::kFrequency
                                        ? history_.GetLfuCounter(word)
                                        : kInitialFrequency;
      const float uses = static_cast<float>(counter) - kInitialFrequency + 1;
      word = WithCell(MakeReuseWord(last, now),
                      ReuseModel::MakeCell(ReuseModel::ComputeClass(uses),
                                           ReuseModel::ComputeAge((now - last) / kTicksPerSweep)));
    }
    return WithSizeClass(word, ComputeEntryCharge(index_.entry(id).header));
  }

  Index& index_;
  const AccessRecorder& history_;
  FastRandom random_;
  std::uint32_t sweep_ = 0;
  std::int64_t visits_until_ghost_scan_ = 0;
  float ghost_share_ = 0;  // Of the last dozen or so inserts.
  std::uint64_t ghost_budget_ = 0;
  GhostTable ghosts_;
  ReuseModel model_;
  SizeModel size_model_;
  RecentEntryProtection guard_;
};

}  // namespace larder
