#include <span>
#include <vector>

#include "client/c/boundary.h"

namespace larder::c {
namespace {

void CheckFlags(const larder_write& write, std::uint32_t allowed) {
  CheckArgument((write.flags & ~allowed) == 0,
                "a flag is unknown, or does not apply to this write");
}

SetOptions ToSetOptions(const larder_write& write, std::uint32_t allowed_flags) {
  CheckFlags(write, allowed_flags);
  const bool absent = (write.flags & LARDER_IF_ABSENT) != 0;
  const bool present = (write.flags & LARDER_IF_PRESENT) != 0;
  CheckArgument(!absent || !present,
                "LARDER_IF_ABSENT and LARDER_IF_PRESENT are mutually exclusive");
  SetOptions options{.ttl = ToTtl(write.ttl_ms), .keep_ttl = (write.flags & LARDER_KEEP_TTL) != 0};
  if (absent) options.only_if = OnlyIf::kAbsent;
  if (present) options.only_if = OnlyIf::kPresent;
  return options;
}

[[gnu::always_inline]] inline Write ToWrite(const larder_write& write) {
  const std::string_view key = ToKey(write.key, write.key_size);
  const std::string_view value = ToBytes(write.value, write.value_size);
  switch (write.kind) {
    case LARDER_WRITE_SET:
      return Write::Set(
          key, value, ToSetOptions(write, LARDER_IF_ABSENT | LARDER_IF_PRESENT | LARDER_KEEP_TTL));
    case LARDER_WRITE_COMPARE_AND_SWAP:
      return Write::CompareAndSwap(key, value, CasToken{write.token},
                                   ToSetOptions(write, LARDER_KEEP_TTL));
    case LARDER_WRITE_DELETE:
      CheckFlags(write, 0);
      return Write::Delete(key);
    case LARDER_WRITE_INCREMENT:
      CheckFlags(write, LARDER_IF_PRESENT);
      return Write::Increment(key, write.delta,
                              {.ttl = ToTtl(write.ttl_ms), .only_if_present = write.flags != 0});
    case LARDER_WRITE_TOUCH: {
      CheckFlags(write, 0);
      const auto ttl = ToTtl(write.ttl_ms);
      return ttl ? Write::Expire(key, *ttl) : Write::Persist(key);
    }
    default:
      ThrowInputError(LARDER_INVALID_ARGUMENT,
                      "a write's kind is none of the LARDER_WRITE_ constants");
  }
}

larder_status RecordResult(larder_write& write, const Result<std::int64_t>& result) {
  const bool missed = write.kind == LARDER_WRITE_DELETE && result == 0;
  write.sum = write.kind == LARDER_WRITE_INCREMENT ? result.value_or(0) : 0;
  return write.status = missed ? ReportMiss() : ReportStatus(result);
}

[[gnu::always_inline]] inline larder_status ApplyOne(larder_client* client, larder_write write,
                                                     std::int64_t* sum = nullptr) {
  return TranslateExceptions([&]() __attribute__((always_inline)) {
    if (RecordResult(write, GetClient(client).ApplyOne(ToWrite(write))) == LARDER_OK)
      SetOutput(sum, write.sum);
    return write.status;
  });
}

}  // namespace

extern "C" {

larder_status larder_set(larder_client* client, const void* key, size_t key_size, const void* value,
                         size_t value_size, int64_t ttl_ms, uint32_t flags) {
  return ApplyOne(client, {LARDER_WRITE_SET, flags, key, key_size, value, value_size, ttl_ms});
}

larder_status larder_compare_and_swap(larder_client* client, const void* key, size_t key_size,
                                      const void* value, size_t value_size, uint64_t token,
                                      int64_t ttl_ms, uint32_t flags) {
  return ApplyOne(client, {LARDER_WRITE_COMPARE_AND_SWAP, flags, key, key_size, value, value_size,
                           ttl_ms, 0, token});
}

larder_status larder_delete(larder_client* client, const void* key, size_t key_size) {
  return ApplyOne(client, {.kind = LARDER_WRITE_DELETE, .key = key, .key_size = key_size});
}

larder_status larder_increment(larder_client* client, const void* key, size_t key_size,
                               int64_t delta, int64_t ttl_ms, uint32_t flags, int64_t* sum) {
  return ApplyOne(client, {LARDER_WRITE_INCREMENT, flags, key, key_size, nullptr, 0, ttl_ms, delta},
                  sum);
}

larder_status larder_touch(larder_client* client, const void* key, size_t key_size,
                           int64_t ttl_ms) {
  return ApplyOne(client,
                  {.kind = LARDER_WRITE_TOUCH, .key = key, .key_size = key_size, .ttl_ms = ttl_ms});
}

larder_status larder_delete_prefix(larder_client* client, const void* prefix, size_t prefix_size,
                                   uint64_t* deleted) {
  return TranslateExceptions([&] {
    const Result<std::uint64_t> count = GetClient(client).DeletePrefix(ToKey(prefix, prefix_size));
    if (count) SetOutput(deleted, *count);
    return ReportStatus(count);
  });
}

larder_status larder_apply(larder_client* client, larder_write* writes, size_t count) {
  const std::span batch(writes, writes != nullptr ? count : 0);
  larder_status first_failure = LARDER_OK;
  const larder_status batch_status = TranslateExceptions([&] {
    CheckArgument(batch.size() == count, "the array of writes is null");
    std::vector<Write> converted;
    converted.reserve(count);
    for (const larder_write& write : batch) converted.push_back(ToWrite(write));
    const auto results = GetClient(client).Apply(converted);
    // In reverse, so that last_error describes the first failure.
    for (std::size_t i = count; i-- > 0;) {
      if (RecordResult(batch[i], results[i]) != LARDER_OK) first_failure = batch[i].status;
    }
    return LARDER_OK;
  });
  if (batch_status == LARDER_OK) return first_failure;
  for (larder_write& write : batch) write.status = batch_status;
  return batch_status;
}

larder_status larder_post(larder_client* client, const larder_write* write) {
  return TranslateExceptions([&] {
    CheckArgument(write != nullptr, "the write is null");
    return ReportStatus(GetClient(client).Post(ToWrite(*write)));
  });
}

larder_status larder_flush(larder_client* client, larder_failure_visitor report, void* context) {
  return TranslateExceptions([&]() -> larder_status {
    const FlushReport flushed = GetClient(client).Flush();
    if (report != nullptr) {
      for (const FailedWrite& failure : flushed.failures) {
        report(context, failure.key.data(), failure.key.size(), ToStatus(failure.error.code));
      }
    }
    if (!flushed.failures.empty()) return ReportStatus(flushed.failures.front().error);
    return flushed.unfinished ? ReportStatus(*flushed.unfinished) : LARDER_OK;
  });
}

}  // extern "C"
}  // namespace larder::c
