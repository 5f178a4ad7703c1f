// Allows each user five requests a minute, however many processes serve them.
//
//   larder-example-rate-limiter USER      exits with 0 if this request is allowed, and 1 if not
#include <larder/client.h>

#include <chrono>
#include <cstdint>
#include <iostream>
#include <string>

namespace {

constexpr std::int64_t kRequestsPerWindow = 5;
constexpr std::chrono::seconds kWindow(60);

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: larder-example-rate-limiter USER\n";
    return 2;
  }
  const std::string key = std::string("requests:") + argv[1];
  auto cache = larder::Client::Open();
  // The first request creates the counter and its TTL in one step, which opens the window.
  const auto count = cache.and_then(
      [&](larder::Client& client) { return client.Increment(key, 1, {.ttl = kWindow}); });
  if (!count) {
    std::cerr << count.error().message << '\n';
    return 2;
  }
  if (*count <= kRequestsPerWindow) {
    std::cout << "Allowed; " << kRequestsPerWindow - *count << " left\n";
    return 0;
  }
  const auto wait = cache->Ttl(key).value_or(std::chrono::milliseconds(0));
  std::cout << "Rejected; try again in " << std::chrono::ceil<std::chrono::seconds>(wait).count()
            << " s\n";
  return 1;
}
