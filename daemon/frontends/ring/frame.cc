#include "daemon/frontends/ring/frame.h"

#include <cstring>

namespace larder {
namespace {

bool IsWellFormed(const RequestHeader& header) {
  const bool is_set =
      header.op == Op::kSet || header.op == Op::kCompareAndSwap || header.op == Op::kSetUnderLease;
  if (header.op > Op::kLast || header.ttl_ms < 0) return false;
  if ((header.flags & (kStage | kCommit)) != 0) {
    return is_set && header.extra > 0 && header.extra <= static_cast<std::int64_t>(kMaxValueBytes);
  }
  if (header.op == Op::kExpire || header.op == Op::kAcquireLease) return header.ttl_ms > 0;
  if (header.op == Op::kSetIdleTime) return header.operand >= 0;
  return true;
}

bool IsWrite(const RequestHeader& header) {
  if (header.op == Op::kDeletePrefix) return header.operand == 0;
  return (header.op < Op::kAppend || header.op == Op::kSetUnderLease ||
          header.op == Op::kRestore) &&
         (header.flags & kStage) == 0;
}

[[gnu::noinline]] bool AffectsMirroredKeys(const MirrorScope& mirrored, Op op,
                                           std::string_view key) {
  return op == Op::kDeletePrefix ? mirrored.OverlapsPrefix(key)
                                 : op != Op::kAppend && mirrored.ContainsKey(key);
}

Reply DeletePrefixBatch(Store& store, std::string_view prefix, ScanCursor cursor) {
  const std::uint64_t deleted = store.DeleteBatch({prefix}, cursor);
  return {static_cast<std::int64_t>(deleted << kScanTokenBits | cursor.token())};
}

Status RestoreEntry(Store& store, const RequestHeader& header, const Key& key,
                    std::string_view value, const WriteOptions& options) {
  store.ExpectKeys(static_cast<std::uint32_t>(header.extra));
  AccessHistory history;
  if (header.operand >= 0 && (header.flags & kIsFrequency) != 0) {
    history.frequency = static_cast<std::uint8_t>(header.operand);
  } else if (header.operand >= 0) {
    history.idle = std::chrono::milliseconds(header.operand);
  }
  return store.Restore(key, value, options, history);
}

}  // namespace

void Frame::Clear() {
  request_count_ = 0;
  write_count_ = 0;
  has_rejected_posted_write_ = false;
}

bool Frame::Decode(std::span<const char> payload, std::uint32_t count) {
  Clear();
  if (count > kMaxFrameRequests || payload.size() > kMaxPayloadBytes) return false;
  char* key = keys_.data();
  for (Request& request : std::span(requests_).first(count)) {
    RequestHeader& header = request.header;
    if (payload.size() < sizeof header) return false;
    std::memcpy(&header, payload.data(), sizeof header);
    // Keeps the compiler from reading the fields from the ring again.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    const std::uint64_t bytes = ComputeRequestBytes(header.key_size, header.value_size);
    if (bytes > payload.size() || !IsWellFormed(header)) return false;
    std::memcpy(key, payload.data() + sizeof header, header.key_size);
    request.key.bytes = {key, header.key_size};
    request.value = {payload.data() + sizeof header + header.key_size, header.value_size};
    request.options = {.only_if_absent = (header.flags & kOnlyIfAbsent) != 0,
                       .only_if_present = (header.flags & kOnlyIfPresent) != 0,
                       .keep_ttl = (header.flags & kKeepTtl) != 0};
    if (header.op == Op::kCompareAndSwap) request.options.token = header.operand;
    key += header.key_size;
    payload = payload.subspan(bytes);
    write_count_ += IsWrite(header) ? 1 : 0;
  }
  request_count_ = count;
  return true;
}

void Frame::Apply(Store& store, SenderState& sender, std::span<Reply, kMaxFrameRequests> replies) {
  const std::span requests = std::span(requests_).first(request_count_);
  for (Request& request : requests) request.key = store.MakeKey(request.key.bytes);
  if (request_count_ > 1) {
    for (const Request& request : requests) store.Prefetch(request.key);
  }
  for (std::uint32_t i = 0; i < request_count_; ++i) {
    Reply reply =
        mirrored_ && AffectsMirroredKeys(mirrored_, requests[i].header.op, requests[i].key.bytes)
            ? Reply{.status = Status::kMirrored}
            : ApplyRequest(store, sender, requests[i]);
    if (reply.status != Status::kOk) {
      reply.number = static_cast<std::int64_t>(store.maxmemory());
      has_rejected_posted_write_ = (requests[i].header.flags & kPosted) != 0;
    }
    replies[i] = reply;
  }
}

Reply Frame::ApplyRequest(Store& store, SenderState& sender, Request& request) {
  auto& [header, key, value, options] = request;
  ChunkedWrite& write = sender.chunked_write;
  const LeaseRequestId claim{sender.id, static_cast<std::uint64_t>(header.operand)};
  if (header.ttl_ms != 0) options.deadline = ComputeDeadlineAfter(store.now_ms(), header.ttl_ms);
  // The client has cancelled a chunked write.
  if (write.is_active() && header.op != Op::kAppend && (header.flags & (kStage | kCommit)) == 0) {
    store.AbortWrite(write);
  }
  switch (header.op) {
    case Op::kSetUnderLease:
      if (const LeaseTable::Lease* lease = store.leases().Find(key.bytes, claim)) {
        options.grace_ms = lease->grace_ms;
      } else {
        store.AbortWrite(write);
        return {.status = Status::kLeaseEnded};
      }
      [[fallthrough]];
    case Op::kSet:
    case Op::kCompareAndSwap:
      if ((header.flags & kStage) != 0)
        return {0, store.ReserveMemory(write, key, header.extra, options)};
      if ((header.flags & kCommit) != 0) return {0, store.CommitWrite(write, key, options)};
      return {0, store.Set(key, value, options)};
    case Op::kAppend:
      store.AppendChunk(write, value);
      return {};
    case Op::kDelete:
      return {store.Delete(key) ? 1 : 0};
    case Op::kIncrement:
      return store.Increment(key, header.operand, header.extra, options);
    case Op::kExpire:
      return {0, store.SetDeadline(key, options.deadline)};
    case Op::kPersist:
      return {0, store.SetDeadline(key, kNoDeadline)};
    case Op::kSetIdleTime:
      return {0, store.SetIdleTime(key, std::chrono::milliseconds(header.operand))};
    case Op::kSetFrequency:
      return {0, store.SetFrequency(key, static_cast<std::uint8_t>(header.operand))};
    case Op::kRestore:
      return {0, RestoreEntry(store, header, key, value, options)};
    case Op::kDeletePrefix:
      return DeletePrefixBatch(store, key.bytes, ScanCursor(header.operand));
    case Op::kAcquireLease:
      return store.AcquireLease(
          key, {claim, store.now_ms(), options.deadline, static_cast<std::uint32_t>(header.extra)});
    case Op::kReleaseLease:
      store.leases().Release(key.bytes, claim);
      return {};
  }
  return {};
}

}  // namespace larder
