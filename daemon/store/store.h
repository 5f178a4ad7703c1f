#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/eviction/access_recorder.h"
#include "daemon/memory/page_allocator.h"
#include "daemon/memory/segment_file.h"
#include "daemon/stats/stats.h"
#include "daemon/store/key_info.h"
#include "daemon/store/keyspace.h"
#include "daemon/store/lease_table.h"
#include "daemon/store/memory_limiter.h"
#include "daemon/store/resident_memory_limiter.h"
#include "daemon/store/sample_log.h"
#include "daemon/store/segment_sizer.h"
#include "proto/ipc/request.h"

namespace larder {

struct WriteOptions {
  bool only_if_absent = false;
  bool only_if_present = false;
  bool keep_ttl = false;  // An existing entry keeps its deadline.
  std::uint32_t grace_ms = 0;
  Deadline deadline = kNoDeadline;
  std::optional<std::uint64_t> token;         // The existing entry must have it.
  std::optional<std::uint32_t> mirror_stamp;  // Makes the entry a copy of an upstream key.
};

// An entry's access history from another cache. The policy uses the field that it tracks.
struct AccessHistory {
  std::optional<std::chrono::milliseconds> idle;
  std::optional<std::uint8_t> frequency;
};

// Selects the keys to delete. Without a predicate, the deletion also ends the prefix's leases.
struct KeyFilter {
  std::string_view prefix;
  std::function<bool(const Entry&)> should_delete;
};

struct PlannedWrite {
  Key key;
  std::size_t value_size = 0;
};

// A large value written in chunks. It counts against maxmemory, and is invisible to readers.
struct ChunkedWrite {
  EntryHeader header;
  std::uint64_t reserved_bytes = 0;  // Reclaimed, but not allocated yet.
  std::uint64_t written_bytes = 0;   // Bytes of the body.
  Status failure = Status::kOk;

  bool is_active() const { return header.body.size != 0; }
};

// The operations behind every front end. Not thread-safe, and each call is short. Deterministic for
// a given seed and times: it reads no clock unless given one, and no entropy source.
class Store {
 public:
  // Takes over the segment's entries. Throws CorruptSegmentError.
  Store(SegmentFile segment, std::int64_t now_ms, std::uint64_t seed);

  void Configure(std::uint64_t maxmemory, const EvictionSettings& eviction);
  std::uint64_t maxmemory() const { return limiter_.maxmemory(); }
  const EvictionSettings& eviction() const { return history_.settings(); }
  // Includes the entry's share of the index. Returns nullopt if the store is empty.
  std::optional<double> GetMeanEntryBytes() const;

  // A second limit, for comparing policies on equal numbers of entries.
  void SetMaxKeys(std::uint64_t max_keys) { limiter_.SetMaxKeys(max_keys); }

  // A hint that `key_count` new keys will be inserted, which avoids resizes of the index.
  void ExpectKeys(std::uint64_t key_count) { limiter_.ExpectKeys(key_count); }

  // Cache time, which must not run backwards.
  void SetTime(std::int64_t now_ms) { history_.SetTime(now_ms); }
  // A source of the current cache time, which is later than now_ms() if this thread was paused.
  void set_clock(std::move_only_function<std::int64_t() const> clock) { clock_ = std::move(clock); }
  std::int64_t now_ms() const { return history_.now_ms(); }

  // Calling these two for every key of a batch, one after the other, overlaps its cache misses.
  Key MakeKey(std::string_view bytes) const {
    const Key key{bytes, segment_.view().HashKey(bytes)};
    segment_.view().PrefetchHome(keys_.index().GetHomeBucket(key.hash));
    limiter_.Prefetch(key.hash);
    return key;
  }
  void Prefetch(const Key& key) const { keys_.index().PrefetchCandidate(key.hash); }

  // Counts as an access.
  std::optional<Entry> Get(const Key& key);
  // These two do not.
  std::optional<Entry> Peek(const Key& key);
  std::optional<KeyInfo> Inspect(const Key& key);
  KeyInfo GetKeyInfo(SlotId id) const;
  // Includes expired keys that are not reclaimed yet.
  std::uint64_t size() const { return keys_.index().size(); }

  // Appends about `count` keys, or fewer where the index is sparse, and advances `cursor`.
  void Scan(ScanCursor& cursor, std::size_t count, std::vector<std::string>& keys) const;

  void AddToWatch(Watch& watch, const Key& key);
  void Unwatch(Watch& watch) { keys_.watches().Remove(watch); }

  // Whether all of `writes` fit maxmemory, if they follow in the same critical section.
  Status CheckCapacity(std::span<const PlannedWrite> writes);

  // A rejected write changes nothing. `value` must not point into the segment.
  Status Set(const Key& key, std::string_view value, const WriteOptions& options);
  // Sets all of the keys or none. The caller has checked the condition in `options`;
  // only_if_present then fails only for a key that has expired since.
  Status SetMany(std::span<const PlannedWrite> writes, std::span<const std::string_view> values,
                 WriteOptions options);
  // Set, which also restores `access_history`.
  Status Restore(const Key& key, std::string_view value, const WriteOptions& options,
                 const AccessHistory& access_history);
  Reply Increment(const Key& key, std::int64_t delta, std::int64_t initial,
                  const WriteOptions& options);
  bool Delete(const Key& key);
  Status SetDeadline(const Key& key, Deadline deadline);
  Status SetIdleTime(const Key& key, std::chrono::milliseconds idle);
  Status SetFrequency(const Key& key, std::uint8_t frequency);

  // Deletes the matching keys in the next batch of `cursor`, and returns their count.
  std::uint64_t DeleteBatch(const KeyFilter& filter, ScanCursor& cursor);

  // Implements Op::kAcquireLease. The next write to `key`, even if rejected, ends the lease.
  Reply AcquireLease(const Key& key, const LeaseTable::Lease& requested);
  LeaseTable& leases() { return leases_; }

  // Set, in short critical sections: call ReserveMemory while it returns kInProgress, AppendChunk
  // for each chunk, then CommitWrite. A commit, abort or failed reservation resets `write`.
  Status ReserveMemory(ChunkedWrite& write, const Key& key, std::size_t size,
                       const WriteOptions& options);
  void AppendChunk(ChunkedWrite& write, std::string_view chunk);
  Status CommitWrite(ChunkedWrite& write, const Key& key, const WriteOptions& options);
  void AbortWrite(ChunkedWrite& write);

  // Runs one batch of expiry, eviction, resizing and compaction. True if more remains.
  bool Maintain();
  // Compares the memory counters with jemalloc's statistics and the segment's resident size. Call
  // about once a second.
  void ReconcileMemory();
  // For the next daemon. Nothing may change the store afterwards.
  void SaveHistory();

  void AppendStats(Stats& stats);
  // Each front end adds its samples, in microseconds.
  Histogram& write_latency() { return write_latency_; }

  const SegmentFile& segment() const { return segment_; }
  SegmentSizer& sizer() { return sizer_; }
  PageAllocator& pages() { return pages_; }
  const Index& index() const { return keys_.index(); }
  const AccessRecorder& history() const { return history_; }
  SampleLog& samples() { return samples_; }

 private:
  // An overwrite up to this size needs free memory only for the size difference: both copies exist
  // only within one critical section, and fit in ResidentMemoryLimiter's margin.
  static constexpr std::uint64_t kMaxNetChargeBytes = 256 * kKiB;

  SlotId FindLive(const Key& key);
  // FindLive, for a write to `key`. It ends the key's leases and drops its stale value.
  SlotId FindForWrite(const Key& key);
  // Rereads the clock, and removes the entry if readers may have seen it expire. Call immediately
  // before a change that extends the lifetime of an existing key.
  bool ExpireIfOverdue(SlotId id);
  Status CheckConditions(const WriteOptions& options, SlotId id);
  // Allocates host memory for all of `writes` in advance, as far as maxmemory allows.
  bool Preallocate(std::span<const PlannedWrite> writes);
  // The free memory that an entry of `charge` needs to replace `old`, if `old` is not pinned.
  static std::uint64_t ComputeNetCharge(std::uint64_t charge, const EntryHeader& old);
  // The net charge if `charge` does not fit and `pin_blocker` can block `old`, else `charge`.
  std::uint64_t ComputeReplacementBytes(std::uint64_t charge, const EntryHeader& old,
                                        PinnedBodies::PinBlocker& pin_blocker) const;
  bool ExceedsMaxmemory(const EntryHeader& header) const;
  // Checks `options` and writes `key`, which is in slot `id` or absent. On success `id` is its
  // slot. `header` is modified. It is passed by reference, because copying recently stored fields
  // stalls on every earlier cache miss.
  Status Put(const Key& key, SlotId& id, EntryHeader& header, std::string_view value,
             const WriteOptions& options);
  Status RejectWrite(Status status);
  Status RejectForHostMemory();

  SegmentFile segment_;
  PageAllocator pages_;
  Keyspace keys_;
  AccessRecorder history_;
  MemoryLimiter limiter_;
  ResidentMemoryLimiter resident_limiter_;
  SegmentSizer sizer_{segment_, pages_, keys_, limiter_};
  LeaseTable leases_;
  SampleLog samples_{segment_.view().header()};
  std::move_only_function<std::int64_t() const> clock_;
  std::uint64_t rejected_write_count_ = 0;
  Histogram write_latency_{1'000'000};
};

}  // namespace larder
