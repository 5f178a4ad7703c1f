#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace larder::resp {

// A compiled Redis pattern: *, ?, [abc], [^a-c], and a backslash before a literal byte. Unlike
// fnmatch it accepts any bytes.
//
// Matching simulates the pattern's NFA with one bit per state (Shift-And), so it never backtracks.
// State i means that the first i elements have matched; a star is a self-loop, not an element.
class GlobPattern {
 public:
  // Takes at most 256 steps and 32 bytes of memory per byte of `pattern`.
  explicit GlobPattern(std::string_view pattern);

  bool Matches(std::string_view text);

  // A step updates 64 states for one byte of text.
  std::size_t max_steps_per_byte() const { return states_.size(); }
  // The total of all calls to Matches.
  std::uint64_t step_count() const { return step_count_; }

 private:
  std::size_t element_count_ = 0;
  std::size_t row_size_;                    // In 64-bit words.
  std::vector<std::uint64_t> transitions_;  // Per byte value, a row of the states that it enters.
  std::vector<std::uint64_t> self_loops_;
  std::vector<std::uint64_t> states_;
  std::uint64_t step_count_ = 0;
};

}  // namespace larder::resp
