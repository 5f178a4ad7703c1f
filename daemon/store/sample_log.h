#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "proto/segment/entry.h"
#include "proto/segment/read_samples.h"
#include "proto/segment/segment.h"

namespace larder {

enum class AccessKind : std::uint8_t {
  kHit,
  kMiss,
  kSet,
  kSetKeepingTtl,
  kSetDeadline,
  kDelete,
  kDeleteAll
};

struct SampledAccess {
  bool is_read() const { return kind == AccessKind::kHit || kind == AccessKind::kMiss; }

  std::uint32_t key;
  AccessKind kind;
  Deadline deadline = kNoDeadline;
  std::uint64_t charge = 0;
};

// Recent accesses to sampled keys. On overflow, it keeps the latest and counts the rest.
class SampleBatch {
 public:
  static constexpr std::size_t kMaxLogged = 8192;
  static constexpr std::size_t kMaxReported = 8192;

  // Adds the samples in `ring` after `cursor`, and advances `cursor`.
  void AddReportedReads(const SampleRing& ring, std::uint32_t& cursor) {
    // Bounds the count that a corrupt ring can report.
    constexpr std::uint32_t kMaxAddedBetweenBatches = 256 * SampleRing::kSize;
    const std::uint32_t added = ring.added_count.load(std::memory_order_relaxed);
    const std::uint32_t new_count = added - std::exchange(cursor, added);
    if (new_count > kMaxAddedBetweenBatches) return;
    read_count_ += new_count;
    const std::uint32_t count =
        std::min({new_count, SampleRing::kSize,
                  static_cast<std::uint32_t>(kMaxReported - reported_.size())});
    for (std::uint32_t i = 0; i < count; ++i) {
      const ReadSample sample{
          ring.samples[(added - count + i) % SampleRing::kSize].load(std::memory_order_relaxed)};
      reported_.push_back({0, static_cast<float>(i) / static_cast<float>(count), sample});
    }
  }

  // The store's accesses and the clients' reads together, in order. Call once.
  std::vector<SampledAccess> Merge() {
    for (ReportedRead& read : reported_) {
      read.log_index = (read.sample.position() - first_position_) & ReadSample::kPositionMask;
      // A read from before this batch was in flight when the previous batch was taken.
      if (read.log_index > logged_.size() && !overflowed_) read.log_index = 0;
    }
    // The writes around these were dropped.
    std::erase_if(reported_,
                  [this](const ReportedRead& read) { return read.log_index > logged_.size(); });
    std::ranges::sort(reported_, {}, [](const ReportedRead& read) {
      return std::pair(read.log_index, read.progress);
    });
    std::vector<SampledAccess> merged;
    merged.reserve(logged_.size() + reported_.size());
    std::size_t next = 0;
    for (const ReportedRead& read : reported_) {
      while (next < read.log_index) merged.push_back(logged_[next++]);
      merged.push_back(
          {read.sample.key(), read.sample.hit() ? AccessKind::kHit : AccessKind::kMiss});
    }
    while (next < logged_.size()) merged.push_back(logged_[next++]);
    return merged;
  }

  // After Merge: the number of sampled reads, including dropped ones.
  std::uint64_t read_count() const { return read_count_; }

 private:
  friend class SampleLog;

  struct ReportedRead {
    std::uint32_t log_index;  // The number of logged_ accesses before it. Set by Merge.
    // Its position in its ring, from 0 to 1. Rings are assumed to fill evenly between writes.
    float progress;
    ReadSample sample;
  };

  std::uint32_t first_position_ = 0;
  bool overflowed_ = false;  // Whether logged_ has dropped its oldest accesses.
  std::deque<SampledAccess> logged_;
  std::vector<ReportedRead> reported_;
  std::uint64_t read_count_ = 0;
};

// Logs the store's operations on sampled keys. No key is sampled before SetThreshold.
class SampleLog {
 public:
  explicit SampleLog(SegmentHeader& header) : header_(header) { SetThreshold(0); }

  // Also publishes `threshold` to readers.
  void SetThreshold(std::uint32_t threshold) {
    threshold_ = threshold;
    header_.sample_threshold.store(threshold, std::memory_order_relaxed);
    PublishPosition();
  }

  void RecordAccess(std::uint64_t hash, AccessKind kind, Deadline deadline = kNoDeadline,
                    std::uint64_t charge = 0) {
    if (IsSampled(hash, threshold_)) [[unlikely]] {
      Append({ReadSample::GetKey(hash), kind, deadline, charge});
    }
  }

  // A client's reads are added when it disconnects, and just before TakeBatch.
  SampleBatch& batch() { return batch_; }

  SampleBatch TakeBatch() {
    SampleBatch taken = std::exchange(batch_, {});
    batch_.first_position_ = taken.first_position_ + taken.logged_.size();
    return taken;
  }

 private:
  void Append(const SampledAccess& access) {
    batch_.read_count_ += access.is_read() ? 1 : 0;
    // The rings keep their latest reads, so the log must keep the writes of the same period.
    if (batch_.logged_.size() == SampleBatch::kMaxLogged) {
      batch_.logged_.pop_front();
      ++batch_.first_position_;
      batch_.overflowed_ = true;
    }
    batch_.logged_.push_back(access);
    PublishPosition();
  }

  void PublishPosition() {
    header_.sample_position.store(batch_.first_position_ + batch_.logged_.size(),
                                  std::memory_order_relaxed);
  }

  SegmentHeader& header_;
  std::uint32_t threshold_ = 0;
  SampleBatch batch_;
};

}  // namespace larder
