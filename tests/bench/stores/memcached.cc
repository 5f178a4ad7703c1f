// memcached on a unix socket, through libmemcached and the text protocol.
#include <libmemcached/memcached.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "tests/bench/harness/system.h"
#include "tests/bench/stores/server.h"
#include "tests/bench/stores/store.h"

namespace larder::bench {
namespace {

constexpr std::time_t kTtlSeconds = std::chrono::duration_cast<std::chrono::seconds>(kTtl).count();
constexpr int kDefaultThreads = 4;

using Handle = std::unique_ptr<memcached_st, decltype(&memcached_free)>;

void CheckMemcachedStatus(memcached_return_t status) {
  if (!memcached_success(status)) throw std::runtime_error(memcached_strerror(nullptr, status));
}

// The handle connects on first use.
Handle CreateHandle(const std::string& socket) {
  Handle handle(memcached_create(nullptr), memcached_free);
  CheckMemcachedStatus(memcached_server_add_unix_socket(handle.get(), socket.c_str()));
  return handle;
}

class MemcachedConnection final : public Connection {
 public:
  explicit MemcachedConnection(const std::string& socket)
      : direct_(CreateHandle(socket)), buffered_(CreateHandle(socket)) {
    CheckMemcachedStatus(
        memcached_behavior_set(buffered_.get(), MEMCACHED_BEHAVIOR_BUFFER_REQUESTS, 1));
    CheckMemcachedStatus(memcached_behavior_set(buffered_.get(), MEMCACHED_BEHAVIOR_NOREPLY, 1));
    memcached_result_create(direct_.get(), &result_);
  }
  ~MemcachedConnection() override { memcached_result_free(&result_); }

  bool Get(std::string_view key, std::string& value) override {
    SendMultiGet(direct_, {&key, 1});
    bool hit = false;
    for (; FetchResult(direct_); hit = true) value = GetFetchedValue();
    return hit;
  }

  // Hits are returned in request order, and misses are omitted.
  void GetMany(std::span<const std::string_view> keys, std::vector<Fetched>& results) override {
    SendMultiGet(direct_, keys);
    for (Fetched& result : results) result.hit = false;
    for (std::size_t i = 0; FetchResult(direct_); ++i) {
      while (i < keys.size() && keys[i] != GetFetchedKey()) ++i;
      results.at(i).hit = true;
      results[i].value = GetFetchedValue();
    }
  }

  void Set(std::string_view key, std::string_view value) override {
    SendSet(direct_, {key, value});
  }

  // The writes have no replies. The response to a subsequent read confirms that they were applied.
  void SetMany(std::span<const Entry> entries) override {
    for (const Entry& entry : entries) SendSet(buffered_, entry);
    SendMultiGet(buffered_, {{"absent"}});
    FetchResult(buffered_);
  }

 private:
  static void SendSet(const Handle& handle, const Entry& entry) {
    CheckMemcachedStatus(memcached_set(handle.get(), entry.key.data(), entry.key.size(),
                                       entry.value.data(), entry.value.size(), kTtlSeconds, 0));
  }

  void SendMultiGet(const Handle& handle, std::span<const std::string_view> keys) {
    starts_.clear();
    sizes_.clear();
    for (const std::string_view key : keys) {
      starts_.push_back(key.data());
      sizes_.push_back(key.size());
    }
    CheckMemcachedStatus(memcached_mget(handle.get(), starts_.data(), sizes_.data(), keys.size()));
  }

  // False after the last hit.
  bool FetchResult(const Handle& handle) {
    memcached_return_t status = MEMCACHED_SUCCESS;
    if (memcached_fetch_result(handle.get(), &result_, &status) != nullptr) return true;
    if (status != MEMCACHED_NOTFOUND) CheckMemcachedStatus(status);
    return false;
  }

  std::string_view GetFetchedKey() const {
    return {memcached_result_key_value(&result_), memcached_result_key_length(&result_)};
  }
  std::string_view GetFetchedValue() const {
    return {memcached_result_value(&result_), memcached_result_length(&result_)};
  }

  Handle direct_;
  Handle buffered_;
  memcached_result_st result_{};  // The library would free one on the heap after each last hit.
  std::vector<const char*> starts_;
  std::vector<std::size_t> sizes_;
};

class MemcachedStore final : public SocketServer {
 public:
  // memcached requires --user when run as root, and ignores it otherwise.
  MemcachedStore(const std::string& program, const StoreSettings& settings)
      : SocketServer({program, "--user=root",
                      "--memory-limit=" + std::to_string(settings.memory / kMebibyte),
                      "--max-item-size=" + std::to_string(ComputeMaxItemSize(settings)),
                      "--threads=" + std::to_string(std::min(CountUsableCores(), kDefaultThreads)),
                      "--unix-socket"}) {}

  std::optional<Occupancy> GetOccupancy() override {
    using Stats = std::map<std::string, std::string>;
    const auto collect = [](const memcached_instance_st*, const char* name, std::size_t name_size,
                            const char* value, std::size_t value_size, void* stats) {
      static_cast<Stats*>(stats)->emplace(std::string(name, name_size),
                                          std::string(value, value_size));
      return MEMCACHED_SUCCESS;
    };
    Stats stats;
    CheckMemcachedStatus(
        memcached_stat_execute(CreateHandle(GetAddress()).get(), nullptr, collect, &stats));
    return Occupancy{.key_count = std::stoull(stats.at("curr_items")),
                     .uncounted_bytes = std::stoull(stats.at("hash_bytes"))};
  }

 private:
  static std::size_t ComputeMaxItemSize(const StoreSettings& settings) {
    return (settings.value_size / kMebibyte + 1) * kMebibyte;
  }
};

}  // namespace

StoreKind MakeMemcachedKind() {
  return {.name = "memcached",
          .program = "memcached",
          .version = GetProgramVersion,
          .start = [](const std::string& program,
                      const StoreSettings& settings) -> std::unique_ptr<Store> {
            return std::make_unique<MemcachedStore>(program, settings);
          },
          .connect = Connect<MemcachedConnection>};
}

}  // namespace larder::bench
