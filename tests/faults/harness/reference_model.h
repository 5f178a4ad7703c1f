#pragma once

#include <larder/client.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace larder::test {

// Reads `key` and returns "version N", "a miss" or "wrong bytes".
std::string DescribeKeyState(const Client& client, std::string_view key);
inline constexpr const char* kMiss = "a miss";

// Writes self-verifying values and tracks the allowed states of each key: the last acknowledged
// write, or a later one with an unknown outcome. Any other write failure throws.
class ReferenceModel {
 public:
  explicit ReferenceModel(Client& client) : client_(client) {}

  void Set(const std::string& key, std::size_t size, const SetOptions& options = {});
  void Delete(const std::string& key);
  // For a key that may be evicted or expire.
  void AllowMiss(const std::string& key) { allowed_[key].insert(kMiss); }

  // Reads every key and describes those in a disallowed state. Afterwards, only the observed state
  // of each key is allowed.
  std::string FindMismatches();

 private:
  template <typename T>
  void RecordWrite(const std::string& key, const std::string& state, const Result<T>& result);

  Client& client_;
  std::map<std::string, std::set<std::string>> allowed_;
  std::uint64_t last_version_ = 0;
};

}  // namespace larder::test
