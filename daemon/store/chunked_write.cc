#include "daemon/store/store.h"
#include "proto/base/fault_point.h"

namespace larder {
namespace {

constexpr std::uint64_t kVictimsPerReservationStep = 1024;

}  // namespace

Status Store::ReserveMemory(ChunkedWrite& write, const Key& key, std::size_t size,
                            const WriteOptions& options) {
  const EntryHeader header{.key_size = static_cast<std::uint32_t>(key.bytes.size()),
                           .body = {.size = static_cast<std::uint32_t>(size)}};
  if (write.header.body.offset != 0 || write.header.body.size != size ||
      write.header.key_size != header.key_size) {
    AbortWrite(write);
  }
  const SlotId id = FindLive(key);
  // First call only, since a token check reads the whole old value. CommitWrite rechecks.
  Status status = write.is_active() ? Status::kOk : CheckConditions(options, id);
  if (status == Status::kOk) {
    const Slot excluded_slot = id == kNoSlot ? Slot() : keys_.index().slot(id);
    const std::uint64_t required_bytes = ComputeEntryCharge(header) - write.reserved_bytes;
    if (id == kNoSlot && required_bytes > limiter_.free_bytes()) {
      // As in Set, remove the key's stale value to free memory.
      if (const SlotId stale = keys_.index().Find(key); stale != kNoSlot)
        limiter_.expirer().Expire(stale);
    }
    const std::uint64_t used_before = limiter_.used_bytes();
    status = ExceedsMaxmemory(header) ? Status::kExceedsMaxMemory
                                      : limiter_.ReclaimMemory(required_bytes, excluded_slot,
                                                               kVictimsPerReservationStep);
    if (status == Status::kInProgress) {
      // Reserved, so that other writers do not allocate it before the next call.
      const std::uint64_t reclaimed_bytes = std::min(
          required_bytes, std::max(limiter_.free_bytes(), used_before - limiter_.used_bytes()));
      limiter_.AddReservation(reclaimed_bytes);
      write.reserved_bytes += reclaimed_bytes;
      write.header = header;
      return status;
    }
    if (status != Status::kOk) RejectWrite(status);
  }
  AbortWrite(write);
  const std::uint64_t offset = status == Status::kOk ? keys_.heap().Reserve(size) : 0;
  if (offset == 0) {
    // CommitWrite will not be called, and a rejected write must also end the key's leases.
    FindForWrite(key);
    return status == Status::kOk ? RejectForHostMemory() : status;
  }
  write.header = header;
  write.header.body.offset = offset;
  write.reserved_bytes = Heap::ComputeCharge(header.entry_size());
  limiter_.AddReservation(write.reserved_bytes);
  HitFaultPoint("stage.reserved");
  return Status::kOk;
}

void Store::AppendChunk(ChunkedWrite& write, std::string_view chunk) {
  const Body& body = write.header.body;
  if (body.offset == 0 || chunk.empty()) return;
  if (chunk.size() > body.size - write.written_bytes) return AbortWrite(write);
  const ByteRange range{body.offset + write.written_bytes, chunk.size()};
  resident_limiter_.PrepareAllocation(range.size);
  // maxmemory may have been lowered since ReserveMemory.
  const bool exceeds_maxmemory = ExceedsMaxmemory(write.header);
  if (exceeds_maxmemory || !pages_.Acquire(range)) {
    AbortWrite(write);
    write.failure =
        exceeds_maxmemory ? RejectWrite(Status::kExceedsMaxMemory) : RejectForHostMemory();
    return;
  }
  chunk.copy(segment_.view().base + range.offset, chunk.size());
  write.written_bytes += chunk.size();
  HitFaultPoint("stage.appended");
}

Status Store::CommitWrite(ChunkedWrite& write, const Key& key, const WriteOptions& options) {
  Status status = write.failure;
  if (status == Status::kOk &&
      (!write.is_active() || write.written_bytes != write.header.body.size ||
       write.header.key_size != key.bytes.size())) {
    status = Status::kStagingLost;
  }
  SlotId id = FindForWrite(key);
  if (status == Status::kOk) {
    limiter_.ReleaseReservation(std::exchange(write.reserved_bytes, 0));
    write.header.body.serial = segment_.AllocateSerial();
    status = Put(key, id, write.header, {}, options);
  }
  if (status == Status::kOk) write = {};
  AbortWrite(write);
  return status;
}

void Store::AbortWrite(ChunkedWrite& write) {
  limiter_.ReleaseReservation(write.reserved_bytes);
  const Body& body = write.header.body;
  if (body.offset != 0) keys_.heap().Free({body.offset, body.size});
  write = {};
}

}  // namespace larder
