#include "daemon/frontends/resp/glob.h"

#include <algorithm>
#include <bitset>

#include "proto/base/parsing.h"

namespace larder::resp {
namespace {

constexpr std::size_t kByteValueCount = 256;
constexpr std::size_t kStatesPerWord = 64;

using ByteSet = std::bitset<kByteValueCount>;

std::uint64_t GetStateMask(std::size_t state) { return std::uint64_t{1} << state % kStatesPerWord; }

// Consumes one byte, or a backslash and the byte after it. `pattern` is not empty.
unsigned char TakeLiteral(std::string_view& pattern) {
  if (pattern[0] == '\\' && pattern.size() >= 2) pattern.remove_prefix(1);
  return ConsumeByte(pattern);
}

// `pattern` starts after the bracket. An unterminated class extends to its end.
ByteSet TakeClass(std::string_view& pattern) {
  const bool negated = pattern.starts_with('^');
  if (negated) pattern.remove_prefix(1);
  ByteSet members;
  while (!pattern.empty() && pattern[0] != ']') {
    if (pattern[0] != '\\' && pattern.size() >= 3 && pattern[1] == '-') {
      // As in Redis, the bounds compare as char.
      const auto [first, last] = std::minmax<int>({pattern[0], pattern[2]});
      for (int byte = first; byte <= last; ++byte) members.set(static_cast<unsigned char>(byte));
      pattern.remove_prefix(3);
    } else {
      members.set(TakeLiteral(pattern));
    }
  }
  if (!pattern.empty()) pattern.remove_prefix(1);
  return negated ? ~members : members;
}

}  // namespace

GlobPattern::GlobPattern(std::string_view pattern)
    : row_size_(
          (pattern.size() - std::ranges::count(pattern, '*') + std::ranges::count(pattern, '\\')) /
              kStatesPerWord +
          1),
      transitions_(kByteValueCount * row_size_),
      self_loops_(row_size_) {
  const auto add_transition = [this](std::size_t byte) {
    transitions_[byte * row_size_ + element_count_ / kStatesPerWord] |=
        GetStateMask(element_count_);
  };
  while (!pattern.empty()) {
    const char first = pattern[0];
    if (first == '*') {
      pattern.remove_prefix(1);
      self_loops_[element_count_ / kStatesPerWord] |= GetStateMask(element_count_);
      continue;
    }
    ++element_count_;
    if (first != '?' && first != '[') {
      add_transition(TakeLiteral(pattern));
      continue;
    }
    pattern.remove_prefix(1);
    const ByteSet members = first == '?' ? ~ByteSet() : TakeClass(pattern);
    for (std::size_t byte = 0; byte < kByteValueCount; ++byte) {
      if (members[byte]) add_transition(byte);
    }
  }
  states_.resize(element_count_ / kStatesPerWord + 1);
}

bool GlobPattern::Matches(std::string_view text) {
  if (text.size() < element_count_) return false;
  const std::uint64_t final_state = GetStateMask(element_count_);
  const std::uint64_t trailing_star = final_state & self_loops_[states_.size() - 1];
  std::ranges::fill(states_, 0);
  states_[0] = 1;
  std::size_t active_words = 1;  // The words of states_ from this index on are zero.
  for (const char byte : text) {
    if ((states_.back() & trailing_star) != 0) return true;
    const std::uint64_t* row = &transitions_[static_cast<unsigned char>(byte) * row_size_];
    active_words = std::min(active_words + 1, states_.size());
    step_count_ += active_words;
    std::uint64_t carry = 0;
    for (std::size_t i = 0; i < active_words; ++i) {
      const std::uint64_t previous = states_[i];
      states_[i] = ((previous << 1 | carry) & row[i]) | (previous & self_loops_[i]);
      carry = previous >> (kStatesPerWord - 1);
    }
    while (active_words != 0 && states_[active_words - 1] == 0) --active_words;
    if (active_words == 0) return false;
  }
  return (states_.back() & final_state) != 0;
}

}  // namespace larder::resp
