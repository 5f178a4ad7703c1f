#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "proto/segment/bucket.h"

namespace larder {

// The best victims among the samples so far.
class CandidatePool {
 public:
  struct Candidate {
    std::uint64_t rank;  // The lowest is evicted first.
    SlotId id;
    std::uint64_t offset;  // Detects that the slot now holds another entry.
  };

  bool empty() const { return size_ == 0; }
  void Clear() { size_ = 0; }

  bool CanAccept(std::uint64_t rank) const {
    return size_ < kCapacity || rank < candidates_[0].rank;
  }

  // Requires CanAccept(candidate.rank).
  void Add(const Candidate& candidate) {
    std::size_t worse_count = 0;
    bool is_duplicate = false;
    for (std::size_t i = 0; i < size_; ++i) {
      worse_count += candidates_[i].rank > candidate.rank ? 1 : 0;
      is_duplicate |= candidates_[i].id == candidate.id;
    }
    if (is_duplicate) return;
    auto* const position = candidates_.begin() + worse_count;
    if (size_ < kCapacity) {
      std::copy_backward(position, candidates_.begin() + size_, candidates_.begin() + size_ + 1);
      *position = candidate;
      ++size_;
    } else {
      std::copy(candidates_.begin() + 1, position, candidates_.begin());
      position[-1] = candidate;
    }
  }

  Candidate TakeBest() { return candidates_[--size_]; }

 private:
  static constexpr std::size_t kCapacity = 16;

  std::array<Candidate, kCapacity> candidates_;  // Worst first.
  std::size_t size_ = 0;
};

}  // namespace larder
