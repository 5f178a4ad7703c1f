#pragma once

#include <array>
#include <cstdint>

#include "daemon/eviction/reuse_word.h"

namespace larder {

// Estimates the value of keeping an entry from the workload.
//
// Time is counted in sweeps, each of which visits every entry once. An entry is in a cell: a
// class, which summarizes its history, and an age since its last use. The model counts how often a
// visit to each cell finds the entry used. A cell's score is the maximum expected hits per sweep
// over all eviction ages. That is high for a key late in a loop, and low for one from a scan.
//
//   classes 0..3   never reused, by how many of the keys inserted just before it were ghosts
//   classes 4..31  14 levels of decayed use count, each split by last reuse: resident or ghost
class ReuseModel {
 public:
  static constexpr std::uint32_t kAges = 32;
  static constexpr std::uint32_t kClasses = kCells / kAges;
  static constexpr std::uint32_t kNewClasses = 4;
  static constexpr std::uint32_t kLevels = 1 + (kClasses - kNewClasses) / 2;  // The first is new.
  // In sweeps. The last age begins here.
  static constexpr std::uint32_t kMaxIdleSweeps = 1282;
  // Scores are logarithms: halving the hits per sweep subtracts this.
  static constexpr std::uint32_t kScorePerDoubling = 1U << 11;
  static constexpr float kMaxRate = 0.95F;

  // By cell. A rate is the probability that a visit finds the entry used.
  using Rates = std::array<float, kCells>;
  using Scores = std::array<std::uint32_t, kCells>;
  // By 2 * cell + used.
  using VisitCounts = std::array<std::uint32_t, 2 * kCells>;

  ReuseModel();

  static constexpr std::uint32_t MakeCell(std::uint32_t reuse_class, std::uint32_t age) {
    return reuse_class * kAges + age;
  }
  static constexpr std::uint32_t GetClass(std::uint32_t cell) { return cell / kAges; }
  static std::uint32_t ComputeAge(std::uint64_t sweeps);
  // In sweeps.
  static std::uint32_t EstimateIdleSweeps(std::uint32_t cell);
  // Convert between a class and its decayed use count.
  static float GetUseCount(std::uint32_t reuse_class);
  static std::uint32_t ComputeClass(float uses);

  // The entry's cell after a visit. `dither` rounds a fractional transition.
  std::uint32_t GetNextCell(std::uint32_t cell, bool used, std::uint8_t dither) const {
    const Transition transition = transitions_[2 * cell + (used ? 1 : 0)];
    return transition.cells[dither < transition.threshold ? 1 : 0];
  }
  // Counts a hit on a ghost whose key has been inserted again, and returns the entry's cell.
  std::uint32_t RecordGhostHit(std::uint32_t cell, std::uint8_t dither) {
    ++visit_counts_[2 * cell + 1];
    return GetNextCell(cell, true, dither) + kAges;
  }
  void CountUnused(std::uint32_t cell, std::uint32_t visit_count) {
    visit_counts_[2 * cell] += visit_count;
  }
  void AddVisits(const VisitCounts& visit_counts);

  const Rates& rates() const { return rates_; }
  const Scores& scores() const { return scores_; }
  // Computes the `scores` of the cells of `reuse_class` from their `rates`, which must be positive.
  static void ScoreClass(std::uint32_t reuse_class, const Rates& rates, Scores& scores);

  // Call Train at this interval.
  static constexpr std::uint32_t kSweepsPerTraining = 2;
  void Train();

 private:
  struct Transition {
    std::array<std::uint16_t, 2> cells;
    std::uint16_t threshold;  // Of 256.
  };
  struct HitStatistics {
    float hits = 0;
    float exposure = 0;

    // The hit rate, smoothed towards `prior` with a pseudocount of `weight` hits.
    float EstimateRate(float prior, float weight) const {
      return (hits + weight) * prior / (exposure * prior + weight);
    }
  };
  // Factors on the priors.
  struct Corrections {
    float age_factor = 1;
    std::array<float, kLevels> level_factors;
  };

  void EstimateRates(std::uint32_t age, Corrections& corrections);

  // Both by cell, then by whether the entry was used.
  std::array<Transition, 2 * kCells> transitions_;
  VisitCounts visit_counts_{};  // Since the last training step.
  Rates rates_;
  Scores scores_;
  std::array<float, kCells> priors_;
  std::array<HitStatistics, kCells> cell_statistics_;
  std::array<HitStatistics, kAges> trend_statistics_;  // Its exposure is the predicted hit count.
};

}  // namespace larder
