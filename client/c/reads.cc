#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "client/c/boundary.h"
#include "client/operations/read_context.h"
#include "client/operations/state.h"
#include "client/operations/upstream_reads.h"

namespace larder::c {
namespace {

// Call after a read has missed.
[[gnu::noinline]] larder_status ReportMissOrError(const larder_client* client) {
  const std::optional<Error> error = GetClient(client).ReadError();
  return error ? ReportStatus(*error) : ReportMiss();
}

class BufferSink final : public ValueSink {
 public:
  BufferSink(void* data, std::size_t capacity)
      : data_(static_cast<char*>(data)), capacity_(ToBytes(data, capacity).size()) {}

  char* Reserve(std::size_t size) override { return size <= capacity_ ? data_ : nullptr; }

  // Sets `*size`, and returns the status of a read. `value_size` is nullopt for a miss.
  larder_status ReportResult(std::optional<std::size_t> value_size, std::size_t* size) const {
    SetOutput(size, value_size.value_or(0));
    if (!value_size) return ReportMiss();
    if (*value_size <= capacity_) return LARDER_OK;
    return ReportStatus(LARDER_BUFFER_TOO_SMALL,
                        "the value is larger than the buffer; enlarge it, or use larder_view");
  }

 private:
  char* data_;
  std::size_t capacity_;
};

larder_status ReportReadResult(const larder_client* client, const BufferSink& buffer,
                               std::optional<std::size_t> value_size, std::size_t* size) {
  const larder_status status = buffer.ReportResult(value_size, size);
  return value_size ? status : ReportMissOrError(client);
}

// The three slow paths of larder_get. They are out of line and take only register arguments, so
// that the fast path spills no registers.
[[gnu::noinline]] larder_status GetWithValidation(const larder_client* client, const void* key,
                                                  std::size_t key_size, void* buffer,
                                                  std::size_t capacity, std::size_t* size) {
  BufferSink sink(buffer, capacity);
  return ReportReadResult(client, sink, GetClient(client).GetInto(ToKey(key, key_size), sink),
                          size);
}

[[gnu::noinline]] larder_status GetAfterMiss(const larder_client* client, std::string_view key,
                                             void* buffer, std::size_t capacity,
                                             std::size_t* size) {
  BufferSink sink(buffer, capacity);
  return ReportReadResult(
      client, sink, FetchFromUpstream(ClientInternals::GetConnection(client->client), key, sink),
      size);
}

[[gnu::noinline, gnu::cold]] larder_status ReportTooLarge(std::size_t value_size,
                                                          std::size_t* size) {
  return BufferSink(nullptr, 0).ReportResult(value_size, size);
}

void CopyReadResult(const larder_client* client, const Fetched& fetched, larder_read& read) {
  BufferSink buffer(read.buffer, read.capacity);
  const std::size_t size = fetched.value.size();
  if (char* destination = buffer.Reserve(size)) fetched.value.copy(destination, size);
  read.status = buffer.ReportResult(fetched.hit ? std::optional(size) : std::nullopt, &read.size);
  if (!fetched.hit && fetched.failed) read.status = ReportMissOrError(client);
}

}  // namespace

extern "C" {

[[gnu::flatten]] larder_status larder_get(const larder_client* client, const void* key,
                                          size_t key_size, void* buffer, size_t capacity,
                                          size_t* size) {
  return TranslateExceptions([&]() -> larder_status {
    if (client == nullptr || key == nullptr || buffer == nullptr || key_size > kMaxKeyBytes)
        [[unlikely]] {
      return GetWithValidation(client, key, key_size, buffer, capacity, size);
    }
    const std::string_view key_bytes(static_cast<const char*>(key), key_size);
    const auto get_buffer = [buffer, capacity](std::size_t bytes) {
      return bytes <= capacity ? static_cast<char*>(buffer) : nullptr;
    };
    const std::size_t value_size = ReadContext(ClientInternals::GetConnection(client->client))
                                       .FetchValue(key_bytes, get_buffer);
    if (value_size == ReadContext::kMiss)
      return GetAfterMiss(client, key_bytes, buffer, capacity, size);
    if (value_size > capacity) return ReportTooLarge(value_size, size);
    SetOutput(size, value_size);
    return LARDER_OK;
  });
}

larder_status larder_get_many(const larder_client* client, larder_read* reads, size_t count) {
  return TranslateExceptions([&] {
    const Client& reader = GetClient(client);
    CheckArgument(reads != nullptr || count == 0, "the array of reads is null");
    std::array<std::string_view, 32> keys;
    std::vector<Fetched> results;
    for (std::size_t offset = 0; offset < count; offset += keys.size()) {
      const std::span group(reads + offset, std::min(keys.size(), count - offset));
      std::ranges::transform(group, keys.begin(), [](const larder_read& read) {
        return ToKey(read.key, read.key_size);
      });
      reader.GetMany(std::span(keys).first(group.size()), results);
      for (std::size_t i = 0; i < group.size(); ++i) CopyReadResult(client, results[i], group[i]);
    }
    return LARDER_OK;
  });
}

larder_status larder_view(const larder_client* client, const void* key, size_t key_size,
                          larder_value** value) {
  return TranslateExceptions([&]() -> larder_status {
    larder_value*& handle = ClearHandle(value);
    std::optional<View> view = GetClient(client).GetView(ToKey(key, key_size));
    if (!view) return ReportMissOrError(client);
    handle = new larder_value{std::move(*view)};
    return LARDER_OK;
  });
}

larder_status larder_get_with_token(const larder_client* client, const void* key, size_t key_size,
                                    larder_value** value, uint64_t* token) {
  return TranslateExceptions([&]() -> larder_status {
    larder_value*& handle = ClearHandle(value);
    std::string bytes;
    const std::optional<CasToken> cas_token =
        GetClient(client).GetWithToken(ToKey(key, key_size), bytes);
    if (!cas_token) return ReportMissOrError(client);
    handle = new larder_value{std::move(bytes)};
    SetOutput(token, static_cast<std::uint64_t>(*cas_token));
    return LARDER_OK;
  });
}

larder_status larder_exists(const larder_client* client, const void* key, size_t key_size) {
  return TranslateExceptions([&] {
    return GetClient(client).Exists(ToKey(key, key_size)) ? LARDER_OK : ReportMissOrError(client);
  });
}

larder_status larder_ttl(const larder_client* client, const void* key, size_t key_size,
                         int64_t* ttl_ms) {
  return TranslateExceptions([&]() -> larder_status {
    const auto remaining = GetClient(client).Ttl(ToKey(key, key_size));
    if (!remaining) return ReportMissOrError(client);
    SetOutput(ttl_ms, *remaining == Client::kNoExpiry ? std::int64_t{LARDER_NO_EXPIRY}
                                                      : remaining->count());
    return LARDER_OK;
  });
}

larder_status larder_scan(const larder_client* client, const void* prefix, size_t prefix_size,
                          larder_visitor visit, void* context) {
  return TranslateExceptions([&]() -> larder_status {
    CheckArgument(visit != nullptr, "the visitor is null");
    GetClient(client).Scan(ToKey(prefix, prefix_size), [&](std::string_view key) {
      return visit(context, key.data(), key.size()) == 0;
    });
    const std::optional<Error> error = GetClient(client).ReadError();
    return error ? ReportStatus(*error) : LARDER_OK;
  });
}

}  // extern "C"
}  // namespace larder::c
