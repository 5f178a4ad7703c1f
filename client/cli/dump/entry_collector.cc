#include "client/cli/dump/entry_collector.h"

#include <stdexcept>
#include <utility>

#include "client/cli/dump/format.h"

namespace larder::cli::dump {
namespace {

// Small enough to stay in the processor's cache between its checksum and its use.
constexpr std::size_t kBlockBytes = 512 * kKiB;
// Any write to a range's keys restarts its copy, so larger entries are read individually.
constexpr std::size_t kMaxRangeEntryBytes = 4 * kKiB;
constexpr int kRangesPerPrefetch = 16;

[[noreturn]] void ThrowCacheDestroyed() {
  throw std::runtime_error("the cache was destroyed or replaced during the dump; try again");
}

}  // namespace

EntryCollector::EntryCollector(const GlobalOptions& globals, std::string prefix)
    : connection_(globals.dir(), {.timeout = globals.timeout, .read_only = true}),
      prefix_(std::move(prefix)) {
  const Result<void> ready = connection_.Establish(ReadClockNs() + connection_.timeout_ns());
  if (!ready) throw std::runtime_error(ready.error().message);
  mapping_ = connection_.GetReadableMapping();
  if (mapping_ == nullptr) ThrowCacheDestroyed();
}

std::uint64_t EntryCollector::FillBlock(Block& block) {
  block.Truncate(0);
  block.time_ms = GetWallClockMs();
  block_time_ms_ = mapping_->GetTimeMs();
  entry_count_ = 0;
  for (int range_count = 0; block.size() < kBlockBytes && !done();) {
    const ReadContext reader(connection_);
    if (reader.mapping() != mapping_) ThrowCacheDestroyed();
    if (large_keys_.empty()) {
      if (range_count++ % kRangesPerPrefetch == 0) {
        RangeReader::Prefetch(reader, cursor_, kRangesPerPrefetch);
      }
      CopyRange(reader, block);
    } else {
      CopyLargeEntry(reader, large_keys_.back(), block);
      large_keys_.pop_back();
    }
  }
  if (mapping_->IsSuperseded()) ThrowCacheDestroyed();
  return entry_count_;
}

void EntryCollector::CopyRange(const ReadContext& reader, Block& block) {
  const auto restart = [&, size = block.size(), count = entry_count_] {
    block.Truncate(size);
    entry_count_ = count;
    large_keys_.clear();
  };
  const auto copy = [&](SlotId id, std::string_view key, const EntryHeader& header) {
    if (!key.starts_with(prefix_)) return;
    if (key.size() + header.value_size() > kMaxRangeEntryBytes) {
      large_keys_.emplace_back(key);
      return;
    }
    char* out = block.Extend(sizeof(EntryRecord) + key.size() + header.value_size());
    WriteRecord(out, range_reader_.segment().words[id], header);
    out += sizeof(EntryRecord);
    CopyBytes(out, key.data(), key.size());
    out += key.size();
    CopyBytes(out, range_reader_.segment().base + header.body.offset, header.body.size);
    CopyBytes(out + header.body.size, key.end(), header.tail_size);
  };
  if (!range_reader_.Read(reader, cursor_, restart, copy)) ThrowCacheDestroyed();
}

void EntryCollector::CopyLargeEntry(const ReadContext& reader, std::string_view key, Block& block) {
  const std::size_t start = block.size();
  const std::size_t value_offset = sizeof(EntryRecord) + key.size();
  EntryHeader header;
  const SegmentView* used_view = nullptr;
  const SlotId id = mapping_->RunLookup([&](const SegmentView& segment) {
    used_view = &segment;
    return LookUpKey(
        segment, reader.slot(), key, segment.HashKey(key), header,
        [&](Deadline deadline) { return header.mirrored || mapping_->IsExpired(deadline); },
        [&](std::size_t size) {
          block.Truncate(start);
          return block.Extend(value_offset + size) + value_offset;
        });
  });
  if (id == kNoSlot) return block.Truncate(start);
  WriteRecord(block.data() + start, used_view->words[id], header);
  key.copy(block.data() + start + sizeof(EntryRecord), key.size());
}

void EntryCollector::WriteRecord(char* out, const std::atomic<AccessWord>& word,
                                 const EntryHeader& header) {
  // The entry was live after the block's time, so its TTL is positive.
  const EntryRecord record{
      .ttl_ms = header.deadline == kNoDeadline ? 0 : header.deadline - block_time_ms_,
      .value_bytes = static_cast<std::uint32_t>(header.value_size()),
      .key_bytes = static_cast<std::uint16_t>(header.key_size),
      .history = word.load(std::memory_order_relaxed)};
  std::memcpy(out, &record, sizeof record);
  ++entry_count_;
}

}  // namespace larder::cli::dump
