#pragma once

#include <larder/client.h>

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/child_process.h"

namespace larder::test {

inline constexpr std::array<std::string_view, 8> kReadPoints = {
    "read.geometry", "read.home",   "read.version", "read.slot",
    "read.entry",    "read.header", "read.key",     "read.copied"};

// Processes stopped while reading one key, one at each of kReadPoints.
class SuspendedReaders {
 public:
  // `key` must exist. Throws if a reader does not reach its fault point.
  SuspendedReaders(const Client& client, const std::string& key);

  // Resumes the readers. Returns each one's DescribeKeyState result, in the order of kReadPoints.
  std::vector<std::string> Resume();

 private:
  std::vector<ChildProcess> readers_;
};

}  // namespace larder::test
