// Publishes a table of a million prices, which any number of readers use in place.
//
//   larder-example-lookup-table publish   replaces the table with its next version
//   larder-example-lookup-table watch     checks each version that appears, until it is stopped
//
// The table is one value, so a Set switches all of it at once. A reader keeps the version that it
// has for as long as it holds the view.
#include <larder/client.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <memory>
#include <string_view>
#include <thread>

namespace {

constexpr std::string_view kKey = "prices";

struct Table {
  std::int64_t version;
  std::array<std::uint32_t, 1'000'000> cents;
};

std::uint32_t ComputePrice(std::size_t product, std::int64_t version) {
  return static_cast<std::uint32_t>(product * version % 10'000);
}

larder::Result<void> PublishTable(larder::Client& cache) {
  return cache.Increment("prices:version").and_then([&](std::int64_t version) {
    const auto table = std::make_unique<Table>();
    table->version = version;
    for (std::size_t i = 0; i < table->cents.size(); ++i)
      table->cents[i] = ComputePrice(i, version);
    return cache.Set(kKey, {reinterpret_cast<const char*>(table.get()), sizeof(Table)});
  });
}

bool IsConsistent(const Table& table) {
  for (std::size_t i = 0; i < table.cents.size(); ++i) {
    if (table.cents[i] != ComputePrice(i, table.version)) return false;
  }
  return true;
}

[[noreturn]] void WatchTable(const larder::Client& cache) {
  for (std::int64_t last_version = 0;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    // A server would take a view like this for each request.
    const std::optional<larder::View> view = cache.GetView(kKey);
    if (!view || view->size() != sizeof(Table)) continue;
    const auto& table = *reinterpret_cast<const Table*>(view->data());
    if (table.version == last_version) continue;
    last_version = table.version;
    std::cout << "Version " << last_version
              << (IsConsistent(table) ? " is consistent\n" : " is torn\n") << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view role = argc == 2 ? argv[1] : "";
  if (role != "publish" && role != "watch") {
    std::cerr << "Usage: larder-example-lookup-table publish|watch\n";
    return 2;
  }
  auto cache = larder::Client::Open();
  if (cache && role == "watch") WatchTable(*cache);
  const auto published = cache.and_then(PublishTable);
  if (!published) std::cerr << published.error().message << '\n';
  return published ? 0 : 1;
}
