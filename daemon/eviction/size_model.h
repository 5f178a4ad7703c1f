#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "daemon/eviction/reuse_model.h"

namespace larder {

// The resident entries, averaged over the sweeps of one training interval.
struct ResidentEntryHistogram {
  std::array<float, kMaxSizeClass + 1> count_by_size{};
  std::array<float, ReuseModel::kAges> weight_by_age{};  // Sums of GetSizeWeight.
};

// Scores each cell for each size class, per byte.
//
// The ReuseModel's rates are precise but can be biased: they average over all sizes and hundreds of
// sweeps, and a ghost counts as unused unless its key is written again. So each rate is clamped to
// the confidence interval of recent visits to resident entries of that size and cell.
class SizeModel {
 public:
  // Exceeds every result of GetScore by more than kCells.
  static constexpr std::uint32_t kMaxScore = (1U << 19) - 1;

  explicit SizeModel(const ReuseModel& model) { scores_.fill(model.scores()); }

  void CountVisit(AccessWord word) {
    seen_size_mask_ |= 1U << GetSizeClass(word);
    ++visit_counts_[GetSizeClass(word)][2 * GetCell(word) + (IsUsed(word) ? 1 : 0)];
  }
  std::uint32_t GetScore(AccessWord word) const {
    return scores_[GetSizeClass(word)][GetCell(word)] +
           (kMaxSizeClass - GetSizeClass(word)) * ReuseModel::kScorePerDoubling;
  }

  // Trains `model` and then this on the visits since the last call. Call every kSweepsPerTraining.
  ResidentEntryHistogram Train(ReuseModel& model) {
    ResidentEntryHistogram residency;
    for (std::uint32_t size_class = 0; size_class <= kMaxSizeClass; ++size_class) {
      if (!HasSeen(size_class)) continue;
      model.AddVisits(visit_counts_[size_class]);
      AddResidency(size_class, residency);
    }
    model.Train();
    scores_.fill(model.scores());
    for (std::uint32_t size_class = 0; size_class <= kMaxSizeClass; ++size_class) {
      if (!HasSeen(size_class)) continue;
      UpdateScores(size_class, model);
      visit_counts_[size_class].fill(0);
    }
    return residency;
  }

 private:
  // The decay of the observations per training step: a half-life of 16 sweeps.
  static constexpr float kDecay = 0.917F;
  // A lower count decays to zero, so that it never becomes subnormal.
  static constexpr float kMinCount = 0.1F;
  // The square root of a Poisson count has a standard deviation of 1/2, so this is two of them.
  static constexpr float kMargin = 1;

  static constexpr float Square(float value) { return value * value; }

  struct Observations {
    float hit_count = 0;
    float visit_count = 0;

    float ClampRate(float rate) const {
      const float lower = Square(std::max(std::sqrt(hit_count) - kMargin, 0.0F)) / visit_count;
      const float upper = Square(std::sqrt(hit_count + 1) + kMargin) / visit_count;
      return std::min(std::clamp(rate, lower, upper), ReuseModel::kMaxRate);
    }
  };

  bool HasSeen(std::uint32_t size_class) const { return (seen_size_mask_ >> size_class & 1) != 0; }

  void AddResidency(std::uint32_t size_class, ResidentEntryHistogram& residency) const {
    const ReuseModel::VisitCounts& visit_counts = visit_counts_[size_class];
    std::array<std::uint32_t, ReuseModel::kAges> count_by_age{};
    std::uint32_t used_count = 0;
    for (std::uint32_t cell = 0; cell < kCells; ++cell) {
      count_by_age[cell % ReuseModel::kAges] += visit_counts[2 * cell];
      used_count += visit_counts[2 * cell + 1];
    }
    count_by_age[0] += used_count;
    for (std::uint32_t age = 0; age < ReuseModel::kAges; ++age) {
      const float count = static_cast<float>(count_by_age[age]) / ReuseModel::kSweepsPerTraining;
      residency.count_by_size[size_class] += count;
      residency.weight_by_age[age] += count * static_cast<float>(GetSizeWeight(size_class));
    }
  }

  void UpdateScores(std::uint32_t size_class, const ReuseModel& model) {
    const ReuseModel::VisitCounts& visit_counts = visit_counts_[size_class];
    ReuseModel::Rates rates = model.rates();
    for (std::uint32_t reuse_class = 0; reuse_class < ReuseModel::kClasses; ++reuse_class) {
      bool clamped = false;
      for (std::uint32_t age = 0; age < ReuseModel::kAges; ++age) {
        const std::uint32_t cell = ReuseModel::MakeCell(reuse_class, age);
        const auto hit_count = static_cast<float>(visit_counts[2 * cell + 1]);
        const float visit_count = hit_count + static_cast<float>(visit_counts[2 * cell]);
        Observations& observed = observations_[size_class][cell];
        observed.visit_count = observed.visit_count * kDecay + visit_count;
        if (observed.visit_count < kMinCount) {
          observed = {};
          continue;
        }
        observed.hit_count =
            (observed.hit_count < kMinCount ? 0 : observed.hit_count * kDecay) + hit_count;
        const float rate = observed.ClampRate(rates[cell]);
        clamped |= rate != rates[cell];
        rates[cell] = rate;
      }
      if (clamped) ReuseModel::ScoreClass(reuse_class, rates, scores_[size_class]);
    }
  }

  std::uint32_t seen_size_mask_ = 0;
  // All by size class.
  std::array<ReuseModel::VisitCounts, kMaxSizeClass + 1> visit_counts_{};
  std::array<ReuseModel::Scores, kMaxSizeClass + 1> scores_;
  std::array<std::array<Observations, kCells>, kMaxSizeClass + 1> observations_;
};

}  // namespace larder
