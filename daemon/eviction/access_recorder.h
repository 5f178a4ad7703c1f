#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "daemon/eviction/lru_clock.h"
#include "daemon/eviction/policy.h"
#include "daemon/eviction/reuse_word.h"
#include "daemon/index/index.h"
#include "proto/segment/access_word.h"

namespace larder {

// Interprets the access words: it runs the clocks, publishes how readers mark an access, and ranks
// words for eviction.
//
// A word of a different kind than the policy's, left by a policy switch or a crash, counts as an
// entry that was inserted then and not used since. kClock and kReuse words keep their access time.
class AccessRecorder {
 public:
  // Accesses within one tick tie, which affects at most about one key in this many.
  static constexpr std::uint64_t kTicksPerTurnover = 1024;

  AccessRecorder(Index& index, std::int64_t now_ms, std::uint64_t seed);

  void Configure(const EvictionSettings& settings);
  const EvictionSettings& settings() const { return settings_; }

  std::int64_t now_ms() const { return now_ms_; }
  void SetTime(std::int64_t now_ms) {
    now_ms_ = now_ms;
    if (clock_.HasSecondElapsed(now_ms)) [[unlikely]] {
      AdvanceClock();
    }
  }

  // The word for an entry that is being inserted.
  AccessWord RecordInsert() {
    if (--inserts_until_tick_ <= 0) [[unlikely]] {
      TickForInserts();
    }
    return new_entry_word_;
  }
  // A read, or a write that changed nothing.
  void RecordAccess(SlotId id) { access_tracker_.RecordAccess(index_.word(id), random_); }
  void RecordModification(SlotId id);

  // The lowest is evicted first. Ranks fit 56 bits, and an untouched word's rank never rises.
  std::uint64_t ComputeLruRank(AccessWord word) const {
    if (GetWordKind(word) == WordKind::kClock) [[likely]] {
      return GetTick(word) << 8 | kMaxFrequency;
    }
    if (GetWordKind(word) == WordKind::kReuse) return GetLastAccessTick(word) << 8 | kMaxFrequency;
    return switch_tick_ << 8 |
           std::min(ComputeDecayedFrequency(word, MakeMinuteWord(), 0), kMaxFrequency - 1);
  }
  std::uint64_t ComputeLfuRank(AccessWord word) const;
  // The LFU counter after decay.
  std::uint32_t GetLfuCounter(AccessWord word) const;
  // As a tick, for a word of any kind.
  std::uint64_t GetLastAccessTick(AccessWord word) const {
    if (GetWordKind(word) == WordKind::kReuse) return GetReuseTick(word, clock_.tick());
    return GetWordKind(word) == WordKind::kClock ? GetTick(word) : switch_tick_;
  }

  // Unless the policy tracks the value, its getter returns nullopt and its setter does nothing.
  std::optional<std::chrono::milliseconds> GetWordIdleTime(AccessWord word) const;
  std::optional<std::uint8_t> GetWordFrequency(AccessWord word) const;
  std::optional<std::chrono::milliseconds> GetEntryIdleTime(SlotId id) const {
    return GetWordIdleTime(index_.word(id).load(std::memory_order_relaxed));
  }
  std::optional<std::uint8_t> GetEntryFrequency(SlotId id) const {
    return GetWordFrequency(index_.word(id).load(std::memory_order_relaxed));
  }
  void SetIdleTime(SlotId id, std::chrono::milliseconds idle);
  void SetFrequency(SlotId id, std::uint8_t frequency);

  const LruClock& clock() const { return clock_; }
  // Continues from an earlier daemon's clock, whose words are being restored.
  void RestoreClock(const LruClock& clock);

 private:
  bool counts_frequency() const { return settings_.policy.ranking == Ranking::kLfu; }
  bool is_adaptive() const { return settings_.policy.ranking == Ranking::kAdaptive; }
  std::uint64_t GetMinute() const { return now_ms_ / 60'000; }
  AccessWord MakeMinuteWord() const { return MakeFrequencyWord(GetMinute(), 0); }
  std::uint64_t GetTick(AccessWord word) const {
    return clock_.tick() - ((clock_.tick() - word) & kClockMask);
  }

  void AdvanceClock();
  void TickForInserts();
  void PublishAccessWord();
  // Call after the clock has advanced from `previous_tick`.
  void ClampOldWords(std::uint64_t previous_tick);
  AccessWord ClampWord(AccessWord word, std::uint64_t previous_tick) const;

  Index& index_;
  AccessWordParameters& access_tracker_;
  EvictionSettings settings_;
  FastRandom random_;
  std::int64_t now_ms_;
  LruClock clock_;
  AccessWord new_entry_word_ = 0;
  std::int64_t inserts_until_tick_ = 0;
  // When the kind of word last changed.
  std::uint64_t switch_tick_;
  std::uint64_t switch_minute_;
  // Until this tick, words that an adaptive policy left may have fine stamps.
  std::uint64_t fine_stamps_until_ = 0;
  std::uint64_t clamp_cursor_ = 0;
  std::uint64_t pending_clamp_work_ = 0;
};

}  // namespace larder
