#include "tests/support/seed.h"

#include <cstdlib>
#include <iostream>
#include <random>
#include <string>
#include <string_view>

namespace larder::test {

std::uint64_t GetTestSeed() {
  static const std::uint64_t seed = []() -> std::uint64_t {
    const char* text = std::getenv("LARDER_SEED");
    if (text == nullptr) return 1;
    return text == std::string_view("random") ? std::random_device()() : std::stoull(text);
  }();
  std::cerr << "LARDER_SEED=" << seed << '\n';
  return seed;
}

}  // namespace larder::test
