#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <system_error>

#include "daemon/eviction/reuse_model.h"
#include "proto/base/bytes.h"
#include "proto/base/mapping.h"
#include "proto/segment/geometry.h"

namespace larder {

// Four-byte records of evicted keys. A reinserted key recovers its history, and gives the model hit
// statistics for ages beyond eviction.
class GhostTable {
 public:
  GhostTable() {
    for (std::uint32_t reuse_class = 0; reuse_class < staleness_.size(); ++reuse_class) {
      staleness_[reuse_class] =
          static_cast<std::uint32_t>(1024 / ReuseModel::GetUseCount(reuse_class));
    }
  }

  std::uint64_t bytes() const { return set_count_ * sizeof(Set); }
  // Clears the table and resizes it to at most `bytes`.
  void Reset(std::uint64_t bytes) {
    table_ = Mapping();
    set_count_ = 0;
    pending_ghost_ = 0;
    if (bytes < sizeof(Set)) return;
    try {
      table_ = Mapping(bytes, Mapping::Access::kReadWrite);
      set_count_ = bytes / sizeof(Set);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): eviction works without.
    }
  }

  void Prefetch(std::uint64_t hash) const {
    if (set_count_ != 0) PrefetchLine(&GetSet(hash));
  }
  // `cell` is the key's cell in sweep `now`.
  void Add(std::uint64_t hash, std::uint32_t cell, std::uint32_t now) {
    if (set_count_ == 0) return;
    if (pending_ghost_ != 0) InsertIntoSet(pending_hash_, pending_ghost_, now);
    pending_ghost_ = ComputeFingerprint(hash) << kFingerprintShift |
                     ReuseModel::GetClass(cell) << kClassShift |
                     ((now - ReuseModel::EstimateIdleSweeps(cell)) & kSweepMask);
    pending_hash_ = hash;
    Prefetch(hash);
  }

  // Removes the key's ghost, and returns its current cell.
  std::optional<std::uint32_t> Take(std::uint64_t hash, std::uint32_t now) {
    if (set_count_ == 0) return std::nullopt;
    if (pending_ghost_ != 0 && pending_hash_ == hash)
      return ComputeGhostCell(std::exchange(pending_ghost_, 0), now);
    for (Ghost& ghost : GetSet(hash)) {
      if (ghost >> kFingerprintShift == ComputeFingerprint(hash))
        return ComputeGhostCell(std::exchange(ghost, 0), now);
    }
    return std::nullopt;
  }

  // Counts the ghosts of the next set as unused, and drops those that are too old.
  // `calls_per_sweep` determines how many visits each ghost represents.
  void ScanNextSet(ReuseModel& model, std::uint32_t now, double calls_per_sweep) {
    if (set_count_ == 0) return;
    const auto visit_count =
        static_cast<std::uint32_t>(static_cast<double>(set_count_) / calls_per_sweep);
    scan_cursor_ = scan_cursor_ + 1 < set_count_ ? scan_cursor_ + 1 : 0;
    for (Ghost& ghost : table_.data<Set>()[scan_cursor_]) {
      if (CountIdleSweeps(ghost, now) >= ReuseModel::kMaxIdleSweeps) ghost = 0;
      if (ghost != 0) model.CountUnused(ComputeGhostCell(ghost, now), visit_count);
    }
  }

 private:
  // fingerprint (15 bits, never zero) | class (5) | sweep of the last use (12)
  using Ghost = std::uint32_t;
  using Set = std::array<Ghost, 8>;

  static constexpr unsigned kClassShift = 12;
  static constexpr unsigned kFingerprintShift = 17;
  static constexpr std::uint32_t kSweepMask = (1U << kClassShift) - 1;

  static constexpr std::uint32_t ComputeFingerprint(std::uint64_t hash) {
    return std::max<std::uint32_t>(hash & 0x7FFF, 1);
  }
  static constexpr std::uint32_t GetGhostClass(std::uint32_t ghost) {
    return (ghost >> kClassShift) % ReuseModel::kClasses;
  }
  static constexpr std::uint32_t CountIdleSweeps(std::uint32_t ghost, std::uint32_t now) {
    return (now - ghost) & kSweepMask;
  }
  static std::uint32_t ComputeGhostCell(std::uint32_t ghost, std::uint32_t now) {
    return ReuseModel::MakeCell(GetGhostClass(ghost),
                                ReuseModel::ComputeAge(CountIdleSweeps(ghost, now)));
  }

  Set& GetSet(std::uint64_t hash) const {
    return table_.data<Set>()[GetHashCursor(hash) * set_count_ >> 32];
  }
  void InsertIntoSet(std::uint64_t hash, Ghost ghost, std::uint32_t now) {
    constexpr std::uint32_t kEmptyWayBonus = 1U << 24;
    Set& set = GetSet(hash);
    std::uint32_t stalest = 0;  // staleness * ways + way
    for (std::uint32_t way = 0; way < set.size(); ++way) {
      const std::uint32_t staleness =
          (CountIdleSweeps(set[way], now) + 1) * staleness_[GetGhostClass(set[way])] +
          (set[way] == 0) * kEmptyWayBonus;
      stalest = std::max<std::uint32_t>(stalest, staleness * set.size() + way);
    }
    set[stalest % set.size()] = ghost;
  }

  Mapping table_;
  std::uint64_t set_count_ = 0;
  std::uint64_t scan_cursor_ = 0;
  // The latest ghost, buffered while its set is prefetched.
  Ghost pending_ghost_ = 0;
  std::uint64_t pending_hash_ = 0;
  // By class. The highest product of this and the age is the first to be overwritten.
  std::array<std::uint32_t, ReuseModel::kClasses> staleness_;
};

}  // namespace larder
