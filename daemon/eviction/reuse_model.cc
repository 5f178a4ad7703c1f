#include "daemon/eviction/reuse_model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

namespace larder {
namespace {

constexpr std::uint32_t kAges = ReuseModel::kAges;

// Eight ages of one sweep each, then three ages to each doubling of the width.
constexpr std::uint32_t GetAgeWidth(std::uint32_t age) { return age < 8 ? 1 : 2U << (age - 8) / 3; }

constexpr auto kAgeStarts = [] {
  std::array<std::uint32_t, kAges> starts{};
  for (std::uint32_t age = 1; age < kAges; ++age)
    starts[age] = starts[age - 1] + GetAgeWidth(age - 1);
  return starts;
}();
static_assert(kAgeStarts.back() == ReuseModel::kMaxIdleSweeps);

constexpr auto kAgesBySweeps = [] {
  std::array<std::uint8_t, ReuseModel::kMaxIdleSweeps + 1> ages{};
  for (std::uint32_t age = 0; age < kAges; ++age) {
    std::fill(ages.begin() + kAgeStarts[age], ages.end(), age);
  }
  return ages;
}();

constexpr std::uint32_t kTopLevel = ReuseModel::kLevels - 1;
constexpr float kUsesPerLevel = 1.25F;
constexpr std::uint32_t GetLevel(std::uint32_t reuse_class) {
  return std::max(reuse_class / 2, 1U) - 1;
}
constexpr std::uint32_t GetFirstClass(std::uint32_t level) {
  return level == 0 ? 0 : 2 * level + 2;
}
float ComputeLevel(float uses) {
  return std::clamp(std::log(uses) / std::log(kUsesPerLevel), 1.0F, float{kTopLevel});
}

// In sweeps. A use soon after another has less weight, as bursts predict reuse poorly.
constexpr float kUsesHalfLife = 160;
constexpr float kBurstSweeps = 5;

// The prior probability of a use decreases with age and increases with the use count.
constexpr float kPriorScale = 0.3F;
constexpr float kPriorAgeOffset = 1.6F;
constexpr float kPriorReuseBonus = 2;
constexpr float kPriorUsesPower = 0.8F;

// Decay per training step: half-lives of 5 sweeps for the trend and 256 otherwise.
constexpr float kStatisticsDecay = 0.9946F;
constexpr float kTrendDecay = 0.75F;
// The weights of the priors, in hits.
constexpr float kCellWeight = 200;
constexpr float kLevelWeight = 20;
constexpr float kAgeWeight = 20;
constexpr float kTrendWeight = 20;

}  // namespace

std::uint32_t ReuseModel::ComputeAge(std::uint64_t sweeps) {
  return kAgesBySweeps[std::min<std::uint64_t>(sweeps, kMaxIdleSweeps)];
}

std::uint32_t ReuseModel::EstimateIdleSweeps(std::uint32_t cell) {
  return kAgeStarts[cell % kAges] + GetAgeWidth(cell % kAges) / 2;
}

float ReuseModel::GetUseCount(std::uint32_t reuse_class) {
  return std::pow(kUsesPerLevel, static_cast<float>(GetLevel(reuse_class)));
}

std::uint32_t ReuseModel::ComputeClass(float uses) {
  return uses <= 1 ? 0 : GetFirstClass(static_cast<std::uint32_t>(ComputeLevel(uses)));
}

ReuseModel::ReuseModel() {
  const auto make_transition = [](std::uint32_t lower, std::uint32_t higher, float share) {
    return Transition{{static_cast<std::uint16_t>(lower), static_cast<std::uint16_t>(higher)},
                      static_cast<std::uint16_t>(share * 256)};
  };
  for (std::uint32_t cell = 0; cell < kCells; ++cell) {
    const std::uint32_t age = cell % kAges;
    const auto width = static_cast<float>(GetAgeWidth(age));
    const float gap = static_cast<float>(kAgeStarts[age]) + width / 2;
    const float uses = GetUseCount(GetClass(cell));
    transitions_[2 * cell] = make_transition(cell, age + 1 < kAges ? cell + 1 : cell, 1 / width);

    const float level =
        ComputeLevel(uses * std::exp2(-gap / kUsesHalfLife) + std::min(1.0F, gap / kBurstSweeps));
    const auto whole = static_cast<std::uint32_t>(level);
    transitions_[2 * cell + 1] = make_transition(
        MakeCell(GetFirstClass(whole), 0),
        MakeCell(GetFirstClass(std::min(whole + 1, kTopLevel)), 0), level - std::floor(level));

    const float bonus = GetClass(cell) < kNewClasses
                            ? 1
                            : kPriorReuseBonus * std::pow(uses / kUsesPerLevel, kPriorUsesPower);
    priors_[cell] = kPriorScale * bonus / (gap + kPriorAgeOffset);
  }
  Train();
}

void ReuseModel::AddVisits(const VisitCounts& visit_counts) {
  std::ranges::transform(visit_counts_, visit_counts, visit_counts_.begin(), std::plus{});
}

void ReuseModel::Train() {
  Corrections corrections;
  corrections.level_factors.fill(1);
  for (std::uint32_t age = 0; age < kAges; ++age) EstimateRates(age, corrections);
  for (std::uint32_t reuse_class = 0; reuse_class < kClasses; ++reuse_class) {
    ScoreClass(reuse_class, rates_, scores_);
  }
  visit_counts_.fill(0);
}

// A cell's prior comes from its level and its age, and their priors from the previous age.
void ReuseModel::EstimateRates(std::uint32_t age, Corrections& corrections) {
  // Keeps statistics that are never updated from decaying into slow subnormal numbers.
  constexpr float kEpsilon = 1e-9F;
  const auto add = [](HitStatistics& statistics, float decay, float hits, float exposure) {
    statistics = {statistics.hits * decay + hits + kEpsilon,
                  statistics.exposure * decay + exposure + kEpsilon};
  };
  const auto new_hits = [&](std::uint32_t cell) {
    return static_cast<float>(visit_counts_[2 * cell + 1]);
  };
  const auto new_visits = [&](std::uint32_t cell) {
    return static_cast<float>(visit_counts_[2 * cell]) + new_hits(cell);
  };

  HitStatistics age_totals;
  std::array<HitStatistics, kLevels> levels;
  for (std::uint32_t cell = age; cell < kCells; cell += kAges) {
    HitStatistics& cell_totals = cell_statistics_[cell];
    add(cell_totals, kStatisticsDecay, new_hits(cell), new_visits(cell));
    add(levels[GetLevel(GetClass(cell))], 1, cell_totals.hits,
        cell_totals.exposure * priors_[cell]);
    add(age_totals, 1, cell_totals.hits, cell_totals.exposure * priors_[cell]);
  }
  // A high hit rate at one age, such as a loop's, does not predict the next age. A low rate carries
  // over, so that without any hits the oldest entries are evicted first.
  corrections.age_factor =
      age_totals.EstimateRate(std::min(corrections.age_factor, 1.0F), kAgeWeight);
  for (std::uint32_t level = 0; level < kLevels; ++level) {
    levels[level].exposure *= corrections.age_factor;
    corrections.level_factors[level] =
        levels[level].EstimateRate(corrections.level_factors[level], kLevelWeight);
  }

  HitStatistics latest;
  for (std::uint32_t cell = age; cell < kCells; cell += kAges) {
    const float prior = priors_[cell] * corrections.age_factor *
                        corrections.level_factors[GetLevel(GetClass(cell))];
    rates_[cell] = cell_statistics_[cell].EstimateRate(prior, kCellWeight);
    add(latest, 1, new_hits(cell), new_visits(cell) * rates_[cell]);
  }
  add(trend_statistics_[age], kTrendDecay, latest.hits, latest.exposure);
  const float trend = trend_statistics_[age].EstimateRate(1, kTrendWeight);
  for (std::uint32_t cell = age; cell < kCells; cell += kAges) {
    rates_[cell] = std::min(rates_[cell] * trend, kMaxRate);
  }
}

// Iterates from the oldest age down. The stack holds intervals of later ages, nearest on top, in
// decreasing order of hits per sweep. An age merges with each interval that raises its own.
void ReuseModel::ScoreClass(std::uint32_t reuse_class, const Rates& rates, Scores& scores) {
  struct AgeInterval {
    double hit_probability;  // For an entry that reaches the interval.
    double sweeps;
  };
  std::array<AgeInterval, kAges> stack;
  std::size_t depth = 0;
  for (std::uint32_t age = kAges; age-- > 0;) {
    const std::uint32_t cell = MakeCell(reuse_class, age);
    double hit = rates[cell];
    for (std::uint32_t width = 1; width < GetAgeWidth(age); width *= 2) hit *= 2 - hit;
    AgeInterval interval{hit, hit / rates[cell]};
    while (depth > 0 && stack[depth - 1].hit_probability * interval.sweeps >
                            interval.hit_probability * stack[depth - 1].sweeps) {
      const AgeInterval& next = stack[--depth];
      const double miss_probability = 1 - interval.hit_probability;
      interval = {interval.hit_probability + miss_probability * next.hit_probability,
                  interval.sweeps + miss_probability * next.sweeps};
    }
    stack[depth++] = interval;
    // A float's bit pattern approximates its logarithm.
    const auto hits_per_sweep = static_cast<float>(interval.hit_probability / interval.sweeps);
    scores[cell] = age + 1 == kAges ? 0
                                    : std::bit_cast<std::uint32_t>(hits_per_sweep) /
                                          ((1U << 23) / kScorePerDoubling);
  }
}

}  // namespace larder
