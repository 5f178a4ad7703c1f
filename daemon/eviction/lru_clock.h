#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

namespace larder {

// The clock in access words. It ticks every second, as Redis's does, and on each call of Tick, so
// that it can order millions of accesses per second. A small table of checkpoints converts ticks to
// time. Trivially copyable, to be saved across a restart.
class LruClock {
 public:
  // Stamps older than this are clamped, well before 24 bits wrap.
  static constexpr std::uint32_t kMaxAge = 1U << 23;

  explicit LruClock(std::int64_t now_ms) : tick_(kFirstTick) {
    // A synthetic history of one tick per second lets imported idle times be converted to ticks.
    checkpoints_[0] = {0, now_ms - kFirstTick * 1000};
    checkpoints_[1] = {kFirstTick, now_ms};
  }

  // Does not wrap, and starts high enough for any age to be subtracted.
  std::uint64_t tick() const { return tick_; }
  void Tick() { ++tick_; }

  bool HasSecondElapsed(std::int64_t now_ms) const { return now_ms - last().time_ms >= 1000; }

  void AdvanceTo(std::int64_t now_ms) {
    tick_ += std::min((now_ms - last().time_ms) / 1000, kMaxJumpTicks);
    if (count_ == checkpoints_.size()) DropCheckpoint();
    checkpoints_[count_++] = {static_cast<std::int64_t>(tick_), now_ms};
  }

  // Both interpolate. The time is that at which the tick began.
  std::int64_t ToTimeMs(std::uint64_t tick, std::int64_t now_ms) const {
    return Convert(static_cast<std::int64_t>(tick), &Checkpoint::tick, &Checkpoint::time_ms,
                   now_ms);
  }
  std::uint64_t ToTick(std::int64_t time_ms, std::int64_t now_ms) const {
    return Convert(time_ms, &Checkpoint::time_ms, &Checkpoint::tick, now_ms);
  }

  // For a copy that was read back from the segment.
  bool IsValid(std::int64_t now_ms) const {
    constexpr std::int64_t kBound = std::int64_t{1} << 46;
    if (count_ < 2 || count_ > checkpoints_.size()) return false;
    const auto* end = checkpoints_.begin() + count_;
    const auto is_not_increasing = [](const Checkpoint& a, const Checkpoint& b) {
      return a.tick >= b.tick || a.time_ms >= b.time_ms;
    };
    return std::adjacent_find(checkpoints_.begin(), end, is_not_increasing) == end &&
           checkpoints_[0].tick == 0 && checkpoints_[0].time_ms > -kBound &&
           last().tick >= kFirstTick && tick_ < kBound &&
           tick_ >= static_cast<std::uint64_t>(last().tick) && last().time_ms <= now_ms;
  }

 private:
  static constexpr std::int64_t kFirstTick = std::int64_t{1} << 24;
  // After any downtime, no stamp may wrap before it is clamped.
  static constexpr std::int64_t kMaxJumpTicks = kMaxAge / 4;

  struct Checkpoint {
    std::int64_t tick;
    std::int64_t time_ms;
  };
  using Field = std::int64_t Checkpoint::*;

  const Checkpoint& last() const { return checkpoints_[count_ - 1]; }

  std::int64_t Convert(std::int64_t value, Field from, Field to, std::int64_t now_ms) const {
    const Checkpoint present{static_cast<std::int64_t>(tick_) + 1,
                             std::max(now_ms, last().time_ms) + 1};
    value = std::clamp(value, checkpoints_[0].*from, present.*from - 1);
    const auto* end = checkpoints_.begin() + count_;
    const auto* after = std::ranges::upper_bound(checkpoints_.begin(), end, value, {}, from);
    return after[-1].*to + static_cast<std::int64_t>(Interpolate(
                               after[-1], after == end ? present : *after, value, from, to));
  }

  // The offset of field `to` from `before` when field `from` equals `value`.
  static double Interpolate(const Checkpoint& before, const Checkpoint& after, std::int64_t value,
                            Field from, Field to) {
    const double share =
        static_cast<double>(value - before.*from) / static_cast<double>(after.*from - before.*from);
    return share * static_cast<double>(after.*to - before.*to);
  }

  // Drops the checkpoint whose removal causes the smallest relative error in idle times.
  void DropCheckpoint() {
    std::size_t best_index = 1;
    double min_error = std::numeric_limits<double>::max();
    for (std::size_t i = 1; i + 1 < count_; ++i) {
      const Checkpoint& point = checkpoints_[i];
      const double interpolated = Interpolate(checkpoints_[i - 1], checkpoints_[i + 1], point.tick,
                                              &Checkpoint::tick, &Checkpoint::time_ms);
      const double error =
          std::abs(interpolated -
                   static_cast<double>(point.time_ms - checkpoints_[i - 1].time_ms)) /
          static_cast<double>(last().time_ms - point.time_ms);
      if (error < min_error) {
        best_index = i;
        min_error = error;
      }
    }
    std::copy(checkpoints_.begin() + best_index + 1, checkpoints_.begin() + count_,
              checkpoints_.begin() + best_index);
    --count_;
  }

  std::uint64_t tick_;
  std::uint64_t count_ = 2;
  std::array<Checkpoint, 128> checkpoints_{};  // Both fields strictly increase.
};

}  // namespace larder
