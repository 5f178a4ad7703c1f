#include "daemon/eviction/access_recorder.h"

#include <algorithm>

namespace larder {
namespace {

// The adaptive policies only break ties by the clock, and each tick makes readers store again.
constexpr std::uint64_t kAdaptiveTicksPerTurnover = 64;

// Every word is clamped within this many ticks, at most 24 days. With the maximum ages below, that
// is before either kind of stamp can wrap.
constexpr std::uint64_t kClampPeriod = LruClock::kMaxAge / 4;
constexpr std::uint32_t kMaxMinutes = 1U << 14;
// The same, while there may be fine stamps.
constexpr std::uint64_t kShortClampPeriod = kFineStampTicks / 4;

}  // namespace

AccessRecorder::AccessRecorder(Index& index, std::int64_t now_ms, std::uint64_t seed)
    : index_(index),
      access_tracker_(index.segment().header().access_tracker),
      random_(seed),
      now_ms_(now_ms),
      clock_(now_ms),
      switch_tick_(clock_.tick()),
      switch_minute_(GetMinute()) {}

void AccessRecorder::Configure(const EvictionSettings& settings) {
  const bool counted_frequency = counts_frequency();
  if (is_adaptive()) fine_stamps_until_ = clock_.tick() + 2 * kFineStampTicks;
  settings_ = settings;
  if (counts_frequency() != counted_frequency) {
    switch_tick_ = clock_.tick();
    switch_minute_ = GetMinute();
  }
  access_tracker_.lfu_log_factor.store(settings.lfu_log_factor, std::memory_order_relaxed);
  access_tracker_.lfu_decay_minutes.store(settings.lfu_decay_minutes, std::memory_order_relaxed);
  PublishAccessWord();
}

void AccessRecorder::RestoreClock(const LruClock& clock) {
  clock_ = clock;
  switch_tick_ = clock.tick();
  fine_stamps_until_ = clock.tick() + 2 * kFineStampTicks;
  SetTime(now_ms_);
  PublishAccessWord();
}

void AccessRecorder::PublishAccessWord() {
  new_entry_word_ = MakeClockWord(clock_.tick());
  AccessWord access_word = settings_.policy.ranking == Ranking::kLrm ? 0 : new_entry_word_;
  if (counts_frequency()) {
    access_word = MakeMinuteWord();
    new_entry_word_ = access_word | kInitialFrequency;
  } else if (is_adaptive()) {
    new_entry_word_ = MakeReuseWord(clock_.tick(), clock_.tick());
    access_word = new_entry_word_ | kReferencedBit;
  }
  if (access_tracker_.current_word.load(std::memory_order_relaxed) != access_word) {
    access_tracker_.current_word.store(access_word, std::memory_order_relaxed);
  }
}

void AccessRecorder::AdvanceClock() {
  const std::uint64_t previous_tick = clock_.tick();
  clock_.AdvanceTo(now_ms_);
  // After a long jump, a stamp of the new clock could not be told from an old one.
  ClampOldWords(previous_tick);
  PublishAccessWord();
}

void AccessRecorder::TickForInserts() {
  inserts_until_tick_ =
      static_cast<std::int64_t>(is_adaptive() ? index_.size() / kAdaptiveTicksPerTurnover
                                              : index_.size() / kTicksPerTurnover);
  clock_.Tick();
  ClampOldWords(clock_.tick() - 1);
  PublishAccessWord();
}

void AccessRecorder::ClampOldWords(std::uint64_t previous_tick) {
  const std::uint64_t buckets = index_.live_bucket_count();
  const std::uint64_t rate_factor =
      is_adaptive() || previous_tick < fine_stamps_until_ ? kClampPeriod / kShortClampPeriod : 1;
  pending_clamp_work_ +=
      std::min((clock_.tick() - previous_tick) * rate_factor, kClampPeriod) * buckets;
  for (; pending_clamp_work_ >= kClampPeriod && buckets != 0; pending_clamp_work_ -= kClampPeriod) {
    clamp_cursor_ = (clamp_cursor_ + 1) % buckets;
    for (unsigned lane = 1; lane < kLanes; ++lane) {
      std::atomic<AccessWord>& stored =
          index_.word(index_.GetLiveBucket(clamp_cursor_) * kLanes + lane);
      const AccessWord word = stored.load(std::memory_order_relaxed);
      const AccessWord clamped = ClampWord(word, previous_tick);
      if (clamped != word) stored.store(clamped, std::memory_order_relaxed);
    }
  }
}

AccessWord AccessRecorder::ClampWord(AccessWord word, std::uint64_t previous_tick) const {
  const std::uint64_t oldest = clock_.tick() - LruClock::kMaxAge;
  switch (GetWordKind(word)) {
    case WordKind::kClock:
      return MakeClockWord(std::max(GetTick(word), oldest));
    case WordKind::kReuse:
      return MakeReuseWord(std::max(GetReuseTick(word, previous_tick), oldest), clock_.tick()) |
             (word & (kReuseStateMask | kReferencedBit));
    case WordKind::kFrequency:
      return ComputeElapsedMinutes(word, MakeMinuteWord()) > kMaxMinutes
                 ? MakeMinuteWord() | GetLfuCounter(word)
                 : word;
    default:
      return word;
  }
}

void AccessRecorder::RecordModification(SlotId id) {
  if (counts_frequency()) return RecordAccess(id);
  std::atomic<AccessWord>& stored = index_.word(id);
  AccessWord word = new_entry_word_;
  if (is_adaptive()) {
    word = WithSizeClass(
        access_tracker_.ComputeWordAfterAccess(stored.load(std::memory_order_relaxed), random_),
        ComputeEntryCharge(index_.entry(id).header));
  }
  stored.store(word, std::memory_order_relaxed);
}

std::uint32_t AccessRecorder::GetLfuCounter(AccessWord word) const {
  if (GetWordKind(word) != WordKind::kFrequency)
    word = MakeFrequencyWord(switch_minute_, kInitialFrequency);
  return ComputeDecayedFrequency(word, MakeMinuteWord(), settings_.lfu_decay_minutes);
}

std::uint64_t AccessRecorder::ComputeLfuRank(AccessWord word) const {
  // Among equal counters, words from before the switch go first, in the order of their clock.
  constexpr std::uint64_t kAfterSwitch = std::uint64_t{1} << 47;
  const std::uint64_t recency =
      GetWordKind(word) == WordKind::kFrequency
          ? kAfterSwitch + GetMinute() - ComputeElapsedMinutes(word, MakeMinuteWord())
          : GetLastAccessTick(word);
  return std::uint64_t{GetLfuCounter(word)} << 48 | recency;
}

std::optional<std::chrono::milliseconds> AccessRecorder::GetWordIdleTime(AccessWord word) const {
  if (counts_frequency()) return std::nullopt;
  const std::uint64_t tick = GetLastAccessTick(word);
  return std::chrono::milliseconds(now_ms_ - std::min(now_ms_, clock_.ToTimeMs(tick, now_ms_)));
}

std::optional<std::uint8_t> AccessRecorder::GetWordFrequency(AccessWord word) const {
  if (!counts_frequency()) return std::nullopt;
  return GetLfuCounter(word);
}

void AccessRecorder::SetIdleTime(SlotId id, std::chrono::milliseconds idle) {
  if (counts_frequency()) return;
  const std::uint64_t tick =
      std::max(clock_.ToTick(now_ms_ - idle.count(), now_ms_), clock_.tick() - LruClock::kMaxAge);
  // An adaptive policy converts this word at its next visit.
  index_.word(id).store(MakeClockWord(tick), std::memory_order_relaxed);
}

void AccessRecorder::SetFrequency(SlotId id, std::uint8_t frequency) {
  if (counts_frequency())
    index_.word(id).store(MakeMinuteWord() | frequency, std::memory_order_relaxed);
}

}  // namespace larder
