// Continuously reads and overwrites a set of keys, across daemon restarts and kills.
// Usage: service-load DIR. Prints its counters as JSON for each line of input, and exits at EOF.
#include <larder/client.h>

#include <atomic>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/values.h"
#include "tests/support/wait_until.h"

namespace larder::test {
namespace {

constexpr int kKeyCount = 1000;
constexpr std::size_t kValueBytes = 100;
// Leaves the processor to the daemon and to systemd.
constexpr std::chrono::microseconds kSleepInterval(200);

class LoadGenerator {
 public:
  explicit LoadGenerator(Client client) : client_(std::move(client)) {
    for (int i = 0; i < kKeyCount; ++i) Write(keys_.emplace_back("load:" + std::to_string(i)));
    reader_ = std::jthread([this](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(kSleepInterval)) ReadAll();
    });
    writer_ = std::jthread([this](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(kSleepInterval)) {
        Write(keys_[writes_ % kKeyCount]);
      }
    });
  }

  void PrintCounters() const {
    std::cout << R"({"hits":)" << hits_ << R"(,"misses":)" << misses_ << R"(,"wrong":)" << wrong_
              << R"(,"writes":)" << writes_ << R"(,"unknown":)" << unknown_ << R"(,"failed":)"
              << failed_ << "}\n"
              << std::flush;
  }

 private:
  void ReadAll() {
    std::string value;
    for (const std::string& key : keys_) {
      if (!client_.Get(key, value)) {
        ++misses_;
      } else {
        ++(CheckValue(key, value) ? hits_ : wrong_);
      }
    }
  }

  void Write(const std::string& key) {
    const Result<void> result = client_.Set(key, MakeValue(key, writes_, kValueBytes));
    if (result) {
      ++writes_;
    } else {
      std::cerr << "a write failed: " + result.error().message + '\n';
      ++(result.error().code == ErrorCode::kOutcomeUnknown ? unknown_ : failed_);
    }
  }

  Client client_;
  std::vector<std::string> keys_;
  // Counters only; they synchronize nothing.
  std::atomic<std::uint64_t> hits_, misses_, wrong_, writes_, unknown_, failed_;
  std::jthread reader_;
  std::jthread writer_;
};

}  // namespace
}  // namespace larder::test

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::cout << "opening\n" << std::flush;
  auto client = larder::Client::Open(argv[1], {.timeout = larder::test::kTestTimeout});
  if (!client) {
    std::cerr << client.error().message << '\n';
    return 1;
  }
  const larder::test::LoadGenerator load(std::move(*client));
  for (std::string line; std::getline(std::cin, line);) load.PrintCounters();
}
