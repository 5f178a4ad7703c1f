#pragma once

#include <cstdint>
#include <functional>

namespace larder::replay {

// Receives the number of completed requests in a run.
using ProgressCallback = std::function<void(std::uint64_t)>;
inline constexpr std::uint32_t kRequestsPerProgressUpdate = 1024;

}  // namespace larder::replay
