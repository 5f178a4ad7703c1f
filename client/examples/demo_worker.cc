// One process of an application that caches product pages. It finds the cache through LARDER_DIR,
// and runs until it is stopped.
//
//   larder-demo-worker catalogue     shoppers request popular pages, and a crawler any page
//   larder-demo-worker bestsellers   only the most popular pages are requested
#include <larder/client.h>

#include <chrono>
#include <cstdint>
#include <iostream>
#include <random>
#include <string>
#include <string_view>

namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kProducts = 1'000'000;
constexpr std::uint32_t kPopularProducts = 20'000;
constexpr std::uint32_t kBestsellers = 1'000;
constexpr double kCrawlerFraction = 0.25;
constexpr std::size_t kPageBytes = 400;

// Simulates the slow work that the cache avoids. A page starts with its key.
std::string RenderPage(const std::string& key) {
  std::string page = key + '\n';
  page.resize(kPageBytes, '.');
  return page;
}

// Serves pages until an error occurs, and returns its message.
template <typename PickProduct>
std::string ServePages(larder::Client& cache, PickProduct pick_product) {
  std::string page;
  while (true) {
    const std::string key = "page:" + std::to_string(pick_product());
    if (cache.Get(key, page)) {
      if (!page.starts_with(key) || page[key.size()] != '\n') return "wrong page for " + key;
    } else if (auto stored = cache.Set(key, RenderPage(key), {.ttl = 10min}); !stored) {
      return stored.error().message;
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view traffic = argc == 2 ? argv[1] : "";
  if (traffic != "catalogue" && traffic != "bestsellers") {
    std::cerr << "Usage: larder-demo-worker catalogue|bestsellers\n";
    return 2;
  }
  auto cache = larder::Client::Open({}, {.timeout = 10s});
  if (!cache) {
    std::cerr << cache.error().message << '\n';
    return 1;
  }

  std::minstd_rand random(std::random_device{}());
  std::bernoulli_distribution from_crawler(kCrawlerFraction);
  const auto pick_product = [&] {
    if (traffic == "bestsellers") return random() % kBestsellers;
    return random() % (from_crawler(random) ? kProducts : kPopularProducts);
  };
  std::cerr << ServePages(*cache, pick_product) << '\n';
  return 1;
}
