// The one interface through which Larder and its peers are measured. Every failure throws.
#pragma once

#include <larder/client.h>
#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace larder::bench {

inline constexpr std::uint64_t kMebibyte = 1 << 20;

// Outlasts a run. Stores that have no expiry ignore it.
inline constexpr std::chrono::milliseconds kTtl = std::chrono::hours(1);

struct Entry {
  std::string_view key;
  std::string_view value;
};

// One process's connection to a store. Reads copy the value into the caller's buffer.
class Connection {
 public:
  virtual ~Connection() = default;

  virtual bool Get(std::string_view key, std::string& value) = 0;
  // `results` has one element for each key.
  virtual void GetMany(std::span<const std::string_view> keys, std::vector<Fetched>& results) = 0;
  // These two return once the store has applied the writes.
  virtual void Set(std::string_view key, std::string_view value) = 0;
  virtual void SetMany(std::span<const Entry> entries) = 0;
};

struct StoreSettings {
  std::uint64_t memory = 0;
  std::size_t value_size = 0;
  std::string policy;  // Eviction policy, for the stores that have several.
};

struct Occupancy {
  std::uint64_t key_count = 0;
  std::uint64_t uncounted_bytes = 0;  // Index memory that the store excludes from its limit.
};

// A running store. The destructor stops it and removes its files.
class Store {
 public:
  virtual ~Store() = default;

  // The argument for StoreKind::connect, valid in any process.
  virtual std::string GetAddress() const = 0;
  virtual std::optional<pid_t> GetServerPid() { return std::nullopt; }
  // Returns nullopt for the stores that cannot evict.
  virtual std::optional<Occupancy> GetOccupancy() { return std::nullopt; }
};

struct StoreKind {
  std::string name;
  std::string program;  // The server, if there is one. Servers evict; libraries cannot.
  bool optional = false;
  std::string (*version)(const std::string& program) = nullptr;
  std::unique_ptr<Store> (*start)(const std::string& program, const StoreSettings&) = nullptr;
  std::unique_ptr<Connection> (*connect)(const std::string& address) = nullptr;

  bool evicts() const { return !program.empty(); }
};

StoreKind MakeLarderKind();
StoreKind MakeBoostMapKind();
StoreKind MakeLmdbKind();
StoreKind MakeRedisKind();
StoreKind MakeValkeyKind();
StoreKind MakeMemcachedKind();

inline std::vector<StoreKind> GetAllStoreKinds() {
  return {MakeLarderKind(), MakeBoostMapKind(), MakeLmdbKind(),
          MakeRedisKind(),  MakeValkeyKind(),   MakeMemcachedKind()};
}

// StoreKind::connect for a connection whose constructor takes the address.
template <typename ConnectionType>
std::unique_ptr<Connection> Connect(const std::string& address) {
  return std::make_unique<ConnectionType>(address);
}

}  // namespace larder::bench
