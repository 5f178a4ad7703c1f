// LCS: the longest common subsequence of two values.
#include <algorithm>
#include <array>
#include <ranges>

#include "daemon/frontends/resp/call.h"

namespace larder::resp {
namespace {

constexpr std::size_t kMaxLcsCells = 256 * kMiB;
constexpr std::size_t kMaxLcsValueBytes = 16 * kMiB;
constexpr std::size_t kWorkPerCell = 8;

// A contiguous match, by its offset in each value.
struct LcsMatch {
  std::size_t first_offset;
  std::size_t second_offset;
  std::size_t size;
};

// For each pair of prefixes, whether dropping the last byte of `first` leaves a longer common
// subsequence than dropping that of `second`. As in Redis, a tie shortens `second`.
std::vector<bool> ComputeDirections(Call& call, std::string_view first, std::string_view second) {
  const std::size_t cell_count = first.size() * second.size();
  if (cell_count == 0) return {};
  call.CheckTimeout(cell_count * kWorkPerCell);
  std::vector<bool> shorten_first;
  std::vector<std::uint32_t> lengths;
  call.RunUnlocked(cell_count, [&] {
    shorten_first.resize(cell_count);
    lengths.resize(second.size() + 1);
  });
  const auto compute_row = [&](std::size_t i) {
    std::uint32_t diagonal = 0;
    for (std::size_t j = 0; j < second.size(); ++j) {
      const std::uint32_t above = lengths[j + 1];
      shorten_first[i * second.size() + j] = above > lengths[j];
      lengths[j + 1] = first[i] == second[j] ? diagonal + 1 : std::max(above, lengths[j]);
      diagonal = above;
    }
  };
  const std::size_t rows_per_batch = Call::kBytesPerYield / kWorkPerCell / second.size() + 1;
  for (std::size_t begin = 0; begin < first.size(); begin += rows_per_batch) {
    const std::size_t end = std::min(begin + rows_per_batch, first.size());
    call.RunUnlocked((end - begin) * second.size() * kWorkPerCell, [&] {
      for (std::size_t i = begin; i < end; ++i) compute_row(i);
    });
  }
  return shorten_first;
}

// Returns the matches in descending order of offset.
std::vector<LcsMatch> FindLcsMatches(std::string_view first, std::string_view second,
                                     const std::vector<bool>& shorten_first) {
  std::vector<LcsMatch> matches;
  for (std::size_t i = first.size(), j = second.size(); i > 0 && j > 0;) {
    if (first[i - 1] != second[j - 1]) {
      --(shorten_first[(i - 1) * second.size() + j - 1] ? i : j);
      continue;
    }
    if (matches.empty() || matches.back().first_offset != i || matches.back().second_offset != j)
      matches.push_back({});
    matches.back() = {--i, --j, matches.back().size + 1};
  }
  return matches;
}

void ReplyWithLcsMatch(Writer& reply, const LcsMatch& match, bool with_size) {
  reply.BeginArray(with_size ? 3 : 2);
  for (const std::size_t start : {match.first_offset, match.second_offset}) {
    reply.BeginArray(2);
    reply.WriteInteger(start);
    reply.WriteInteger(start + match.size - 1);
  }
  if (with_size) reply.WriteInteger(match.size);
}

void HandleLcs(Call& call) {
  bool length_only = false;
  bool with_indexes = false;
  bool with_sizes = false;
  std::size_t min_match_size = 0;
  for (OptionParser options(call.args.subspan(3)); !options.empty();) {
    if (options.Accept("len")) {
      length_only = true;
    } else if (options.Accept("idx")) {
      with_indexes = true;
    } else if (options.Accept("withmatchlen")) {
      with_sizes = true;
    } else if (options.Accept("minmatchlen")) {
      min_match_size = std::max<std::int64_t>(ToInteger(options.TakeArgument()), 0);
    } else {
      throw CommandError{kSyntaxError};
    }
  }
  if (length_only && with_indexes) {
    throw CommandError{"ERR If you want both the length and indexes, please just use IDX."};
  }
  const Key first_key = call.GetKey(1);
  const Key second_key = call.GetKey(2);
  const std::size_t second_size = GetValueSize(call.Peek(second_key));
  if (GetValueSize(call.Peek(first_key)) * second_size > kMaxLcsCells ||
      second_size > kMaxLcsValueBytes) {
    throw CommandError{
        "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len"};
  }
  const std::string first = call.CopyValue(first_key, call.Read(first_key));
  const std::string second = call.CopyValue(second_key, call.Read(second_key));
  call.FinishReading();
  const std::vector<bool> shorten_first = ComputeDirections(call, first, second);
  std::vector<LcsMatch> matches;
  call.RunUnlocked((first.size() + second.size()) * kWorkPerCell,
                   [&] { matches = FindLcsMatches(first, second, shorten_first); });
  std::string subsequence;
  for (const auto& match : std::views::reverse(matches))
    subsequence.append(first, match.first_offset, match.size);
  if (length_only) return call.reply.WriteInteger(subsequence.size());
  if (!with_indexes) return call.reply.WriteString(subsequence);

  std::erase_if(matches, [&](const LcsMatch& match) { return match.size < min_match_size; });
  call.reply.BeginMap(2);
  call.reply.WriteString("matches");
  call.reply.BeginArray(matches.size());
  for (const LcsMatch& match : matches) ReplyWithLcsMatch(call.reply, match, with_sizes);
  call.reply.WriteString("len");
  call.reply.WriteInteger(subsequence.size());
}

constexpr auto kLcsCommands =
    std::to_array<Command>({{"lcs", -3, Permission::kRead, HandleLcs, kTwoKeys}});

}  // namespace

CommandGroup GetLcsCommands() { return kLcsCommands; }

}  // namespace larder::resp
