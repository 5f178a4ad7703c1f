// Reads files in /proc, and prepares to run other executables.
#pragma once

#include <sys/types.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

namespace larder::cli {

inline std::filesystem::path GetProcPath(pid_t pid, std::string_view name) {
  return std::filesystem::path("/proc") / std::to_string(pid) / name;
}

// Returns the value after `label`, such as "Uid:", or "" if the process has exited or is hidden.
inline std::string ReadStatusField(pid_t pid, std::string_view label) {
  std::ifstream status(GetProcPath(pid, "status"));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(label) && line.size() > label.size()) return line.substr(label.size() + 1);
  }
  return "";
}

// Returns the path of `name` in the directory of the running executable.
inline std::filesystem::path GetSiblingExecutable(std::string_view name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

// Returns null-terminated pointers into `arguments`.
inline std::vector<char*> MakeArgv(std::vector<std::string>& arguments) {
  std::vector<char*> argv(arguments.size() + 1);
  std::ranges::transform(arguments, argv.begin(), [](std::string& text) { return text.data(); });
  return argv;
}

}  // namespace larder::cli
