// The store's entries for mirrored keys, and the deadlines that bound their staleness.
//
// Each entry records its source, and readers serve it only before that source's
// SegmentHeader::fresh_until. A heartbeat's reply implies that all invalidations before its send
// time have been applied, so the deadline advances to that time plus upstream-max-stale. If
// heartbeats stop for any reason, including the daemon's death, readers stop serving the entries.
//
// Invalidated entries are deleted in batches. Until the scan completes, their source's deadline
// does not advance past the last heartbeat before the invalidation.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/engine/engine.h"
#include "daemon/frontends/upstream/config.h"
#include "daemon/frontends/upstream/topology.h"
#include "proto/net/event_loop.h"
#include "proto/segment/scan_cursor.h"

namespace larder::upstream {

using SourceId = std::uint32_t;

// Use only on the event loop thread. Times are in cache time.
class MirroredEntries {
 public:
  // Null represents an absent key.
  using Value = std::shared_ptr<const std::string>;

  // Invalidates all mirrored entries inherited from an earlier daemon.
  MirroredEntries(Engine& engine, net::EventLoop& loop, const Config& config);

  // Accounts for a host suspension that has just ended.
  std::int64_t NowMs() const {
    engine_.UpdateSuspendedTime();
    return engine_.GetNowMs();
  }

  // Returns nullopt if all kMaxSources ids are in use.
  std::optional<SourceId> AddSource();
  void RemoveSource(SourceId id);

  // Records that source `id` has delivered every invalidation up to `heartbeat_ms`.
  void ConfirmSource(SourceId id, std::int64_t heartbeat_ms);
  // Readers stop serving all entries of source `id` immediately.
  void InvalidateAllEntries(SourceId id);
  // Readers stop serving the entries in `slots` within upstream-max-stale of the last confirmation.
  void InvalidateEntries(SourceId id, const HashSlots& slots);

  // Returns the value that readers would serve, unless it exceeds Engine::kChunkBytes.
  std::optional<Value> Find(std::string_view key);
  // Returns false if source `id` is not confirmed, `deadline` has passed, or memory is full.
  bool Insert(std::string_view key, const Value& value, SourceId id, Deadline deadline);
  void Delete(std::string_view key);

 private:
  struct Source {
    bool in_use = false;
    bool has_entries = true;  // Excludes those that InvalidateAllEntries has covered.
    std::int64_t last_heartbeat_ms = 0;
    HashSlots invalidated_slots;  // For the next scan.
    HashSlots scanning_slots;
    std::int64_t heartbeat_before_scan_ms = 0;
  };

  std::atomic<Deadline>& GetFreshnessDeadline(SourceId id) const;
  void PublishDeadline(SourceId id, std::int64_t heartbeat_ms);
  void ScheduleScan();
  void BeginScan();
  void DeleteNextBatch();

  Engine& engine_;
  net::EventLoop& loop_;
  const Config& config_;
  std::vector<Source> sources_{kMaxSources};
  bool scan_scheduled_ = false;
  ScanCursor cursor_;
};

}  // namespace larder::upstream
