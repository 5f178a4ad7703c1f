#include "tests/bench/stores/larder.h"

#include <nlohmann/json.hpp>
#include <stdexcept>

#include "tests/bench/stores/server.h"
#include "tests/bench/stores/store.h"
#include "tests/support/daemon_process.h"

namespace larder::bench {
namespace {

template <typename T>
void CheckResult(const Result<T>& result) {
  if (!result) throw std::runtime_error(result.error().message);
}

class LarderConnection final : public Connection {
 public:
  explicit LarderConnection(const std::string& dir) : client_(OpenClient(dir)) {}

  bool Get(std::string_view key, std::string& value) override { return client_.Get(key, value); }

  void GetMany(std::span<const std::string_view> keys, std::vector<Fetched>& results) override {
    client_.GetMany(keys, results);
  }

  void Set(std::string_view key, std::string_view value) override {
    CheckResult(client_.Set(key, value, {.ttl = kTtl}));
  }

  void SetMany(std::span<const Entry> entries) override {
    writes_.clear();
    for (const auto& [key, value] : entries) {
      writes_.push_back(Write::Set(key, value, {.ttl = kTtl}));
    }
    ApplyAll(client_, writes_);
  }

 private:
  Client client_;
  std::vector<Write> writes_;
};

class LarderStore final : public Store {
 public:
  LarderStore(const std::string& program, const StoreSettings& settings)
      : daemon_({"--maxmemory", std::to_string(settings.memory), "--maxmemory-policy",
                 settings.policy, "--resp", "yes"},
                {.program = program}) {}

  std::string GetAddress() const override { return daemon_.dir(); }
  std::optional<pid_t> GetServerPid() override { return daemon_.process().pid(); }
  std::optional<Occupancy> GetOccupancy() override {
    return Occupancy{.key_count =
                         static_cast<std::uint64_t>(GetDaemonStats(GetAddress()).at("keys"))};
  }

 private:
  test::DaemonProcess daemon_;
};

}  // namespace

Client OpenClient(const std::string& dir) {
  Result<Client> client = Client::Open(dir);
  CheckResult(client);
  return std::move(*client);
}

void ApplyAll(Client& client, std::span<const Write> writes) {
  for (const Result<std::int64_t>& result : client.Apply(writes)) CheckResult(result);
}

std::map<std::string, double> GetDaemonStats(const std::string& dir) {
  const auto stats = nlohmann::json::parse(
      GetCommandOutput({test::GetProgramPath("larder"), "--dir", dir, "stats", "--json"}));
  std::map<std::string, double> numbers;
  for (const auto& [name, value] : stats.items()) {
    if (value.is_number()) numbers[name] = value.get<double>();
  }
  return numbers;
}

void ChangeSetting(const std::string& dir, const std::string& name, const std::string& value) {
  GetCommandOutput({test::GetProgramPath("larder"), "--dir", dir, "config", "set", name, value});
}

StoreKind MakeLarderKind() {
  return {.name = "larder",
          .program = test::GetProgramPath("larderd"),
          .version = GetProgramVersion,
          .start = [](const std::string& program,
                      const StoreSettings& settings) -> std::unique_ptr<Store> {
            return std::make_unique<LarderStore>(program, settings);
          },
          .connect = Connect<LarderConnection>};
}

}  // namespace larder::bench
