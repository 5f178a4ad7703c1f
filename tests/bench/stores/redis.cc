// Redis or Valkey on a unix socket, without persistence, through hiredis. A batch is a pipeline.
#include <hiredis/hiredis.h>

#include <array>
#include <stdexcept>

#include "tests/bench/stores/server.h"
#include "tests/bench/stores/store.h"

namespace larder::bench {
namespace {

using Reply = std::unique_ptr<redisReply, decltype(&freeReplyObject)>;

class RedisConnection final : public Connection {
 public:
  explicit RedisConnection(const std::string& socket)
      : context_(redisConnectUnix(socket.c_str()), redisFree) {
    if (!context_) throw std::bad_alloc();
    CheckStatus(context_->err);
    // Keeps the read buffer between replies, as hiredis advises for large values.
    context_->reader->maxbuf = 0;
  }

  bool Get(std::string_view key, std::string& value) override {
    QueueCommand("GET", key);
    return ReceiveValue(value);
  }

  void GetMany(std::span<const std::string_view> keys, std::vector<Fetched>& results) override {
    for (const std::string_view key : keys) QueueCommand("GET", key);
    for (Fetched& result : results) result.hit = ReceiveValue(result.value);
  }

  void Set(std::string_view key, std::string_view value) override { SetMany({{{key, value}}}); }

  void SetMany(std::span<const Entry> entries) override {
    for (const auto& [key, value] : entries) QueueCommand("SET", key, value, "PX", ttl_);
    for (std::size_t i = 0; i < entries.size(); ++i) ReceiveReply();
  }

  std::uint64_t CountKeys() {
    QueueCommand("DBSIZE");
    return ReceiveReply()->integer;
  }

 private:
  void CheckStatus(int status) const {
    if (status != REDIS_OK) throw std::runtime_error(context_->errstr);
  }

  void QueueCommand(const auto&... arguments) {
    std::array starts = {std::data(std::string_view(arguments))...};
    const std::array sizes = {std::size(std::string_view(arguments))...};
    CheckStatus(
        redisAppendCommandArgv(context_.get(), sizeof...(arguments), starts.data(), sizes.data()));
  }

  Reply ReceiveReply() {
    void* received = nullptr;
    CheckStatus(redisGetReply(context_.get(), &received));
    Reply reply(static_cast<redisReply*>(received), freeReplyObject);
    if (reply->type == REDIS_REPLY_ERROR) throw std::runtime_error(reply->str);
    return reply;
  }

  bool ReceiveValue(std::string& value) {
    const Reply reply = ReceiveReply();
    if (reply->type == REDIS_REPLY_NIL) return false;
    value.assign(reply->str, reply->len);
    return true;
  }

  std::unique_ptr<redisContext, decltype(&redisFree)> context_;
  std::string ttl_ = std::to_string(kTtl.count());
};

class RedisStore final : public SocketServer {
 public:
  RedisStore(const std::string& program, const StoreSettings& settings)
      : SocketServer({program, "--port", "0", "--save", "", "--appendonly", "no", "--dbfilename",
                      "larder-bench-unused.rdb", "--maxmemory", std::to_string(settings.memory),
                      "--maxmemory-policy", settings.policy, "--unixsocketperm", "700",
                      "--unixsocket"}) {}

  std::optional<Occupancy> GetOccupancy() override {
    return Occupancy{.key_count = RedisConnection(GetAddress()).CountKeys()};
  }
};

}  // namespace

StoreKind MakeRedisKind() {
  return {.name = "redis",
          .program = "redis-server",
          .version = GetProgramVersion,
          .start = [](const std::string& program, const StoreSettings& settings)
              -> std::unique_ptr<Store> { return std::make_unique<RedisStore>(program, settings); },
          .connect = Connect<RedisConnection>};
}

StoreKind MakeValkeyKind() {
  StoreKind kind = MakeRedisKind();
  kind.name = "valkey";
  kind.program = "valkey-server";
  kind.optional = true;
  return kind;
}

}  // namespace larder::bench
