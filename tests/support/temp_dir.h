#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace larder::test {

// A temporary directory with mode 0755, removed recursively by the destructor.
class TempDir {
 public:
  TempDir() : TempDir(std::filesystem::temp_directory_path()) {}
  explicit TempDir(const std::filesystem::path& parent);
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::filesystem::path& path() const { return path_; }

  // Creates or replaces the file `name` and its parent directories. Returns its full path.
  std::filesystem::path Write(const std::filesystem::path& name, std::string_view contents) const;
  std::string Read(const std::filesystem::path& name) const;

 private:
  std::filesystem::path path_;
};

}  // namespace larder::test
