#include "daemon/frontends/upstream/mirrored_entries.h"

#include <algorithm>

namespace larder::upstream {

MirroredEntries::MirroredEntries(Engine& engine, net::EventLoop& loop, const Config& config)
    : engine_(engine), loop_(loop), config_(config) {
  for (SourceId id = 0; id < kMaxSources; ++id) InvalidateAllEntries(id);
}

std::atomic<Deadline>& MirroredEntries::GetFreshnessDeadline(SourceId id) const {
  return engine_.segment().view().header().fresh_until[id];
}

void MirroredEntries::PublishDeadline(SourceId id, std::int64_t heartbeat_ms) {
  GetFreshnessDeadline(id).store(heartbeat_ms == 0 ? 0 : heartbeat_ms + config_.max_stale_ms,
                                 std::memory_order_release);
}

std::optional<SourceId> MirroredEntries::AddSource() {
  const auto unused = std::ranges::find(sources_, false, &Source::in_use);
  if (unused == sources_.end()) return std::nullopt;
  unused->in_use = true;
  return unused - sources_.begin();
}

void MirroredEntries::RemoveSource(SourceId id) {
  sources_[id].in_use = false;
  sources_[id].last_heartbeat_ms = 0;
  InvalidateAllEntries(id);
}

void MirroredEntries::ConfirmSource(SourceId id, std::int64_t heartbeat_ms) {
  Source& source = sources_[id];
  const Deadline fresh_until = GetFreshnessDeadline(id).load(std::memory_order_relaxed);
  if (HasPassed(fresh_until, NowMs())) InvalidateAllEntries(id);
  source.last_heartbeat_ms = heartbeat_ms;
  if (source.invalidated_slots.none() && source.scanning_slots.none())
    PublishDeadline(id, heartbeat_ms);
}

void MirroredEntries::InvalidateAllEntries(SourceId id) {
  Source& source = sources_[id];
  if (!std::exchange(source.has_entries, false)) return;
  PublishDeadline(id, 0);
  source.heartbeat_before_scan_ms = 0;
  source.invalidated_slots.set();
  ScheduleScan();
}

void MirroredEntries::InvalidateEntries(SourceId id, const HashSlots& slots) {
  if (!sources_[id].has_entries || slots.none()) return;
  sources_[id].invalidated_slots |= slots;
  ScheduleScan();
}

void MirroredEntries::ScheduleScan() {
  if (!std::exchange(scan_scheduled_, true)) loop_.PostTask([this] { BeginScan(); });
}

void MirroredEntries::BeginScan() {
  for (Source& source : sources_) {
    source.scanning_slots = std::exchange(source.invalidated_slots, {});
    source.heartbeat_before_scan_ms = source.last_heartbeat_ms;
  }
  cursor_ = ScanCursor();
  DeleteNextBatch();
}

void MirroredEntries::DeleteNextBatch() {
  engine_.LockStore()->DeleteBatch({.should_delete =
                                        [this](const Entry& entry) {
                                          return entry.header.mirrored &&
                                                 sources_[GetSourceId(entry.header.stamp)]
                                                     .scanning_slots[ComputeHashSlot(entry.key())];
                                        }},
                                   cursor_);
  if (!cursor_.done()) return loop_.PostTask([this] { DeleteNextBatch(); });

  scan_scheduled_ = false;
  for (SourceId id = 0; id < kMaxSources; ++id) {
    Source& source = sources_[id];
    const bool needs_rescan = source.invalidated_slots.any();
    if (needs_rescan) ScheduleScan();
    if (source.scanning_slots.none()) continue;
    source.scanning_slots.reset();
    PublishDeadline(id, needs_rescan ? source.heartbeat_before_scan_ms : source.last_heartbeat_ms);
  }
}

std::optional<MirroredEntries::Value> MirroredEntries::Find(std::string_view key) {
  const LockedStore store = engine_.LockStore();
  const std::optional<Entry> entry = store->Get(store->MakeKey(key));
  if (!entry || entry->header.value_size() > Engine::kChunkBytes) return std::nullopt;
  const std::uint32_t stamp = entry->header.stamp;
  if (GetFreshnessDeadline(GetSourceId(stamp)).load(std::memory_order_relaxed) <= store->now_ms()) {
    return std::nullopt;
  }
  if ((stamp & kAbsentStamp) != 0) return Value();
  auto value = std::make_shared<std::string>(entry->body());
  value->append(entry->tail());
  return value;
}

bool MirroredEntries::Insert(std::string_view key, const Value& value, SourceId id,
                             Deadline deadline) {
  if (std::min(deadline, GetFreshnessDeadline(id).load(std::memory_order_relaxed)) <= NowMs())
    return false;
  sources_[id].has_entries = true;
  const WriteOptions options{.deadline = deadline, .mirror_stamp = id | (value ? 0 : kAbsentStamp)};
  // Other writers run between the chunks of a large value. Invalidations do not, since this thread
  // applies them.
  ChunkedWrite staged;
  return engine_.SetValue({key, engine_.segment().view().HashKey(key)},
                          value ? *value : std::string_view(), options, staged) == Status::kOk;
}

void MirroredEntries::Delete(std::string_view key) {
  const LockedStore store = engine_.LockStore();
  store->Delete(store->MakeKey(key));
}

}  // namespace larder::upstream
