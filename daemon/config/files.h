// Reads and replaces small files. Both functions throw ConfigError.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace larder {

// Rejects anything but a regular file of at most 1 MiB.
std::string ReadSmallFile(const std::filesystem::path& path);

// Replaces an existing file atomically and durably, following symbolic links. Preserves its mode
// and, where permitted, its owner and group. `has_secret` clears the permissions of other users.
void ReplaceFile(const std::filesystem::path& path, std::string_view contents,
                 bool has_secret = false);

}  // namespace larder
