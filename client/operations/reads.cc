#include <larder/client.h>

#include <algorithm>
#include <array>

#include "client/operations/range_reader.h"
#include "client/operations/read_context.h"
#include "client/operations/state.h"
#include "client/operations/upstream_reads.h"
#include "proto/segment/scan_cursor.h"

namespace larder {
namespace {

// The number of lookups whose cache misses overlap.
constexpr std::size_t kPrefetchBatchSize = 32;

[[gnu::noinline]] void ResizeString(std::string& value, std::size_t size) { value.resize(size); }

auto MakeBufferProvider(std::string& value) {
  return [&value](std::size_t size) {
    if (value.size() != size) [[unlikely]] {
      ResizeString(value, size);
    }
    return value.data();
  };
}

void PrefetchEntries(const ReadContext& reader, std::span<const std::uint64_t> hashes) {
  const SegmentView& segment = reader.mapping()->segment();
  for (const std::uint64_t hash : hashes) {
    const HomeReader home(segment, reader.slot(), GetHashCursor(hash));
    if (home.outdated()) return;
    ProbeSlots(segment.buckets(), home.home(), home.probe_limit(), hash, [&](SlotId, Slot slot) {
      segment.PrefetchEntry(slot);
      return true;
    });
  }
}

std::size_t FetchBatch(const ReadContext& reader, std::span<const std::string_view> keys,
                       Fetched* results) {
  const SegmentMapping& mapping = *reader.mapping();
  const SegmentView& segment = mapping.segment();
  const Geometry geometry = segment.geometry();
  std::array<std::uint64_t, kPrefetchBatchSize> hashes;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    hashes[i] = segment.HashKey(keys[i]);
    segment.PrefetchHome(geometry.GetHomeBucket(GetHashCursor(hashes[i])));
  }
  PrefetchEntries(reader, std::span(hashes).first(keys.size()));

  const auto get_time_bound = [time_upper_bound = mapping.GetTimeUpperBound()] {
    return time_upper_bound;
  };
  std::size_t hits = 0;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    results[i].hit = reader.FetchValue(segment, keys[i], hashes[i], get_time_bound,
                                       MakeBufferProvider(results[i].value)) != ReadContext::kMiss;
    if (results[i].hit) {
      ++hits;
    } else {
      results[i].value.clear();
      results[i].failed = false;
    }
  }
  return hits;
}

void ScanLocalKeys(Connection& connection, std::string_view prefix,
                   const std::function<bool(std::string_view key)>& visit) {
  const SegmentMapping* const initial_mapping = ReadContext(connection).mapping();
  std::vector<std::string> keys;
  const auto restart = [&] { keys.clear(); };
  const auto collect = [&](SlotId, std::string_view key, const EntryHeader&) {
    if (key.starts_with(prefix)) keys.emplace_back(key);
  };
  RangeReader range_reader;
  for (ScanCursor scan; !scan.done();) {
    // The segment may be replaced during `visit`, which invalidates the cursor.
    const ReadContext reader(connection);
    if (initial_mapping == nullptr || reader.mapping() != initial_mapping) return;
    RangeReader::Prefetch(reader, scan, 1);
    if (!range_reader.Read(reader, scan, restart, collect)) return;
    if (!std::ranges::all_of(keys, std::cref(visit))) return;
  }
}

}  // namespace

[[gnu::flatten]] bool Client::Get(std::string_view key, std::string& value) const {
  if (ReadContext(state_->connection).FetchValue(key, MakeBufferProvider(value)) !=
      ReadContext::kMiss)
    return true;
  value.clear();
  return state_->connection.mirror_scope() != nullptr &&
         FetchFromUpstream(state_->connection, key, value);
}

[[gnu::flatten]] std::optional<std::size_t> Client::GetInto(std::string_view key,
                                                            ValueSink& sink) const {
  const auto reserve = [&sink](std::size_t size) { return sink.Reserve(size); };
  const std::size_t size = ReadContext(state_->connection).FetchValue(key, reserve);
  if (size == ReadContext::kMiss) return FetchFromUpstream(state_->connection, key, sink);
  return size;
}

std::optional<CasToken> Client::GetWithToken(std::string_view key, std::string& value) const {
  EntryHeader header;
  if (!ReadContext(state_->connection).Fetch(key, header, MakeBufferProvider(value))) {
    // CompareAndSwap rejects a mirrored key, so the token's value is irrelevant.
    if (FetchFromUpstream(state_->connection, key, value)) return CasToken{};
    return std::nullopt;
  }
  const std::string_view bytes = value;
  return CasToken{ComputeCasToken(bytes.substr(0, header.body.size), bytes.substr(header.body.size),
                                  header.stamp)};
}

[[gnu::flatten]] std::size_t Client::GetMany(std::span<const std::string_view> keys,
                                             std::vector<Fetched>& results) const {
  results.resize(keys.size());
  const ReadContext reader(state_->connection);
  if (reader.mapping() == nullptr) {
    for (Fetched& result : results) result = {.hit = reader.RecordLookup(false)};
    return FetchFromUpstream(state_->connection, keys, results);
  }
  std::size_t hits = 0;
  for (std::size_t offset = 0; offset < keys.size(); offset += kPrefetchBatchSize) {
    hits +=
        FetchBatch(reader, keys.subspan(offset, std::min(kPrefetchBatchSize, keys.size() - offset)),
                   &results[offset]);
  }
  return hits == keys.size() ? hits : hits + FetchFromUpstream(state_->connection, keys, results);
}

bool Client::Exists(std::string_view key) const {
  EntryHeader header;
  if (ReadContext(state_->connection).Peek(key, header)) return true;
  std::string value;
  return FetchFromUpstream(state_->connection, key, value);
}

std::optional<std::chrono::milliseconds> Client::Ttl(std::string_view key) const {
  const ReadContext reader(state_->connection);
  EntryHeader header;
  if (!reader.Peek(key, header) || header.mirrored) return FetchTtl(state_->connection, key);
  if (header.deadline == kNoDeadline) return kNoExpiry;
  return std::chrono::milliseconds(
      std::max<std::int64_t>(header.deadline - reader.mapping()->GetTimeMs(), 1));
}

void Client::Scan(std::string_view prefix,
                  const std::function<bool(std::string_view key)>& visit) const {
  Connection& connection = state_->connection;
  if (!connection.IsMirrored(prefix)) ScanLocalKeys(connection, prefix, visit);
  SetScanError(connection, prefix);
}

}  // namespace larder
