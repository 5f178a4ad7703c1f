#include "tests/support/temp_dir.h"

#include <sys/stat.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "proto/base/unique_fd.h"

namespace larder::test {

TempDir::TempDir(const std::filesystem::path& parent) {
  std::string name = parent / "larder-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr || ::chmod(name.c_str(), 0755) != 0) {
    ThrowErrno("cannot create " + name);
  }
  path_ = name;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempDir::Write(const std::filesystem::path& name,
                                     std::string_view contents) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  if (!(std::ofstream(file) << contents << std::flush)) ThrowErrno("cannot write " + file.string());
  return file;
}

std::string TempDir::Read(const std::filesystem::path& name) const {
  const std::ifstream file(path_ / name);
  if (!file) ThrowErrno("cannot read " + (path_ / name).string());
  std::ostringstream contents;
  contents << file.rdbuf();
  return contents.str();
}

}  // namespace larder::test
