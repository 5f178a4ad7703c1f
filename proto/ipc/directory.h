// The runtime directory, which identifies a cache, and the names of its files.
#pragma once

#include <cstdlib>
#include <filesystem>

namespace larder {

inline constexpr const char* kDefaultDirectory = "/run/larder";
inline constexpr const char* kDataSocketName = "data.sock";
inline constexpr const char* kControlSocketName = "control.sock";
inline constexpr const char* kRespSocketName = "resp.sock";
inline constexpr const char* kUpstreamSocketName = "upstream.sock";
inline constexpr const char* kInstanceFileName = "current";
// The running daemon keeps an exclusive flock on it.
inline constexpr const char* kLockFileName = "lock";

// `directory` unless it is empty, then $LARDER_DIR, then the default. The result is absolute.
inline std::filesystem::path ResolveDirectory(const std::filesystem::path& directory) {
  if (!directory.empty()) return std::filesystem::absolute(directory);
  const char* from_environment = std::getenv("LARDER_DIR");
  if (from_environment == nullptr || *from_environment == '\0') return kDefaultDirectory;
  return std::filesystem::absolute(from_environment);
}

}  // namespace larder
