#include "daemon/engine/engine.h"

#include "daemon/log/log.h"
#include "proto/base/clock.h"

namespace larder {
namespace {

void UpdateSuspendedNs(SegmentHeader& header) {
  // In this order, a delay between the two clock reads gives an underestimate, which is ignored.
  const std::int64_t since_boot = ReadClockNs(CLOCK_BOOTTIME);
  const std::int64_t suspended = since_boot - ReadClockNs();
  if (suspended > header.suspended_ns.load(std::memory_order_relaxed) + kNsPerMs) {
    header.suspended_ns.store(suspended, std::memory_order_relaxed);
  }
}

std::int64_t ToCacheTimeMs(const SegmentHeader& header, std::int64_t monotonic_ns) {
  return (monotonic_ns + header.suspended_ns.load(std::memory_order_relaxed)) / kNsPerMs;
}

Store OpenStore(SegmentFile segment) {
  SegmentHeader& header = segment.view().header();
  if (header.suspended_ns < 0 || header.suspended_ns > ReadClockNs(CLOCK_BOOTTIME)) {
    throw CorruptSegmentError("its clock is ahead of this boot's");
  }
  UpdateSuspendedNs(header);
  return {std::move(segment), ToCacheTimeMs(header, ReadClockNs()), GenerateIdentifier()};
}

}  // namespace

Engine::Engine(SegmentFile segment, std::uint64_t maxmemory, const EvictionSettings& eviction,
               const MirrorScope& mirrored)
    : mirrored_(mirrored), maxmemory_(maxmemory), store_(OpenStore(std::move(segment))) {
  store_.set_clock([this] { return GetNowMs(); });
  store_.Configure(maxmemory, eviction);
  store_.sizer().FitLayoutAtStart();
  DeleteEntriesOfOtherScope();
}

// A local entry must not hide a key that is now mirrored, nor a mirrored one become local.
void Engine::DeleteEntriesOfOtherScope() {
  std::atomic<std::uint64_t>& recorded = segment().view().header().mirror_scope_hash;
  const std::uint64_t hash = mirrored_ ? HashBytes(mirrored_.list(), 0) | 1 : 0;
  if (recorded == hash) return;
  recorded = 2;  // Matches no scope, in case this daemon crashes during the deletion.
  const std::uint64_t dropped = DeleteKeys({.should_delete = [this](const Entry& entry) {
    return entry.header.mirrored || mirrored_.ContainsKey(entry.key());
  }});
  recorded = hash;
  if (dropped != 0) LogWarning("dropped {} entries, since the mirrored keys have changed", dropped);
}

LockedStore Engine::LockStore() {
  LockedStore store(store_, mutex_);
  store.sequence_number_ = ++lock_count_;
  store.locked_at_ns_ = ReadClockNs();
  store_.SetTime(ToCacheTimeMs(segment().view().header(), store.locked_at_ns_));
  return store;
}

Engine::RelockFn Engine::ResolveRelock(const RelockFn& relock, std::optional<LockedStore>& locked) {
  if (relock) return relock;
  return [this, &locked]() -> Store& {
    locked.reset();
    return *locked.emplace(LockStore());
  };
}

Status Engine::SetValue(const Key& key, std::string_view value, const WriteOptions& options,
                        ChunkedWrite& write, const RelockFn& relock) {
  std::optional<LockedStore> locked;
  const RelockFn relock_store = ResolveRelock(relock, locked);
  if (value.size() <= kChunkBytes) return relock_store().Set(key, value, options);
  Status status = Status::kInProgress;
  while (status == Status::kInProgress)
    status = relock_store().ReserveMemory(write, key, value.size(), options);
  if (status != Status::kOk) return status;
  for (std::size_t offset = 0; offset < value.size(); offset += kChunkBytes) {
    relock_store().AppendChunk(write, value.substr(offset, kChunkBytes));
  }
  return relock_store().CommitWrite(write, key, options);
}

std::uint64_t Engine::DeleteKeys(const KeyFilter& filter, const RelockFn& relock) {
  std::optional<LockedStore> locked;
  const RelockFn relock_store = ResolveRelock(relock, locked);
  std::uint64_t deleted = 0;
  for (ScanCursor sweep; !sweep.done();) deleted += relock_store().DeleteBatch(filter, sweep);
  return deleted;
}

void Engine::Configure(std::uint64_t maxmemory, const EvictionSettings& eviction) {
  const LockedStore store = LockStore();
  store->sizer().GrowLayout(maxmemory);
  store->Configure(maxmemory, eviction);
  maxmemory_.store(maxmemory, std::memory_order_relaxed);
  if (maintenance_) maintenance_->Wake();
}

std::optional<KeyInfo> Engine::InspectKey(std::string_view key) {
  const LockedStore store = LockStore();
  return store->Inspect(store->MakeKey(key));
}

void Engine::AppendStats(Stats& stats) {
  LockStore()->AppendStats(stats);
  stats.push_back({"pinned_bytes", Stat::Kind::kBytes, MeasurePinnedBytes(segment()),
                   "Values that views hold, whether or not their keys still have them"});
}

std::int64_t Engine::GetNowMs() const {
  return ToCacheTimeMs(segment().view().header(), ReadClockNs());
}

void Engine::UpdateSuspendedTime() { UpdateSuspendedNs(segment().view().header()); }

std::int64_t Engine::GetUnixOffsetMs() const {
  // Within one tick of the coarse clocks, their difference is exact.
  while (true) {
    const std::int64_t tick = ReadClockNs(CLOCK_MONOTONIC_COARSE);
    const std::int64_t offset =
        ReadClockNs(CLOCK_REALTIME_COARSE) - tick -
        segment().view().header().suspended_ns.load(std::memory_order_relaxed);
    if (tick == ReadClockNs(CLOCK_MONOTONIC_COARSE)) return offset / kNsPerMs;
  }
}

}  // namespace larder
