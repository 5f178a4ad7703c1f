#include <algorithm>
#include <array>

#include "client/cli/commands/commands.h"
#include "client/cli/control.h"

namespace larder::cli {
namespace {

constexpr std::uint64_t kMinSampledReads = 1000;
// A hit ratio gain is significant from this absolute value, or from this fraction of the misses.
constexpr double kSignificantGain = 0.02;
constexpr double kSignificantMissFraction = 0.2;
constexpr double kMinSignificantGain = 0.001;

struct SizeEstimate {
  const char* label;
  const char* stat;
  std::uint64_t size_in_halves;
  std::uint64_t maxmemory = 0;
  double hit_ratio = 0;
};
using SizeEstimates = std::array<SizeEstimate, 4>;

bool IsSignificantGain(const SizeEstimate& smaller, const SizeEstimate& larger) {
  const double gain = larger.hit_ratio - smaller.hit_ratio;
  return gain >= std::clamp(kSignificantMissFraction * (1 - smaller.hit_ratio), kMinSignificantGain,
                            kSignificantGain);
}

std::string FormatAdvice(const SizeEstimates& sizes) {
  const auto& [half, current, doubled, quadrupled] = sizes;
  for (const SizeEstimate* larger : {&doubled, &quadrupled}) {
    if (!IsSignificantGain(current, *larger)) continue;
    return FormatText("More memory would help: {} would avoid about {:.0f}% of the misses.",
                      FormatSize(larger->maxmemory),
                      100 * (larger->hit_ratio - current.hit_ratio) / (1 - current.hit_ratio));
  }
  return IsSignificantGain(half, current)
             ? "More memory would help little, and less would cost hits."
             : FormatText("More memory would help little, and {} would do about as well.",
                          FormatSize(half.maxmemory));
}

ExitCode RunAdvise(const GlobalOptions& globals) {
  const v1::StatsResponse stats = ControlClient(globals).GetStats();
  const std::uint64_t maxmemory = FindStat(stats, "maxmemory").integer();
  const std::string& policy = FindStat(stats, "maxmemory_policy").text();
  const std::uint64_t sampled_reads = FindStat(stats, "estimate_sampled_reads").integer();
  const bool has_enough_reads = sampled_reads >= kMinSampledReads;

  Record record = {Field::MakeSize("maxmemory", maxmemory),
                   Field::MakeBytes("maxmemory_policy", policy),
                   Field::MakeCount("estimate_sampled_reads", sampled_reads),
                   Field::MakeBoolean("enough_reads", has_enough_reads)};
  std::string table = FormatText("{:<8} {:>10} {:>10}\n", "SIZE", "MAXMEMORY", "HIT RATIO");
  SizeEstimates sizes = {{{"half", "estimated_hit_ratio_half", 1},
                          {"now", "recent_hit_ratio", 2},
                          {"2x", "estimated_hit_ratio_double", 4},
                          {"4x", "estimated_hit_ratio_quadruple", 8}}};
  for (SizeEstimate& size : sizes) {
    size.maxmemory = maxmemory * size.size_in_halves / 2;
    size.hit_ratio = FindStat(stats, size.stat).real();
    record.push_back(Field::MakeReal(size.stat, size.hit_ratio));
    table += FormatText("{:<8} {:>10} {:>9.1f}%\n", size.label, FormatSize(size.maxmemory),
                        100 * size.hit_ratio);
  }
  const std::string advice =
      has_enough_reads
          ? FormatAdvice(sizes)
          : FormatText(
                "Too few reads for an estimate: {} were sampled, and {} are required. Retry "
                "after more traffic.",
                sampled_reads, kMinSampledReads);
  record.push_back(Field::MakeBytes("advice", advice));
  globals.output().PrintResult(has_enough_reads
                                   ? FormatText("{}\n{}\nEstimated for {} from {} sampled reads.",
                                                table, advice, policy, sampled_reads)
                                   : advice,
                               record);
  return ExitCode::kSuccess;
}

}  // namespace

void AddAdvise(Command& program, const GlobalOptions& globals) {
  program
      .AddSubcommand("advise", "Estimate whether more or less memory would change the hit ratio",
                     kOperationGroup)
      .SetAction([&] { return RunAdvise(globals); });
}

}  // namespace larder::cli
