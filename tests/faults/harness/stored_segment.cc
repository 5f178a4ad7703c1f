#include "tests/faults/harness/stored_segment.h"

#include <fcntl.h>

#include <array>
#include <fstream>
#include <iomanip>

#include "proto/base/unique_fd.h"
#include "proto/ipc/directory.h"
#include "proto/ipc/segment_name.h"
#include "proto/segment/segment.h"

namespace larder::test {

std::filesystem::path GetStoredSegmentPath(std::uint32_t layout_version) {
  return std::filesystem::path(LARDER_SOURCE_DIR) / "tests/faults/segments" /
         ("layout-" + std::to_string(layout_version) + ".txt");
}

void StoreSegment(const std::filesystem::path& segment, const std::filesystem::path& text_path) {
  const UniqueFd file(::open(segment.c_str(), O_RDONLY | O_CLOEXEC));
  std::ofstream out(text_path);
  out << std::hex << std::setfill('0') << std::filesystem::file_size(segment) << '\n';
  std::array<unsigned char, 64> row{};
  for (off_t offset = 0; (offset = ::lseek(file.get(), offset, SEEK_DATA)) >= 0;
       offset += row.size()) {
    ssize_t size = ::pread(file.get(), row.data(), row.size(), offset);
    while (size > 0 && row[size - 1] == 0) --size;
    if (size <= 0) continue;
    out << offset << ' ';
    for (ssize_t i = 0; i < size; ++i) out << std::setw(2) << unsigned{row[i]};
    out << '\n';
  }
  if (!out.flush()) ThrowErrno("cannot write " + text_path.string());
}

void WriteInstanceFile(const std::filesystem::path& segment, std::uint32_t layout_version,
                       const std::filesystem::path& dir) {
  const UniqueFd file(::open(segment.c_str(), O_RDONLY | O_CLOEXEC));
  const InstanceFile beacon{1, ComputeSegmentId(file.get(), layout_version)};
  std::fstream(dir / kInstanceFileName)
      .write(reinterpret_cast<const char*>(&beacon), sizeof beacon);
}

void RestoreSegment(const std::filesystem::path& text_path, const std::filesystem::path& segment) {
  std::ifstream in(text_path);
  off_t size = 0;
  if (!(in >> std::hex >> size)) ThrowErrno("cannot read " + text_path.string());
  const UniqueFd file(::open(segment.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (::ftruncate(file.get(), size) != 0) ThrowErrno("cannot create " + segment.string());
  off_t offset = 0;
  for (std::string digits; in >> offset >> digits;) {
    std::string row;
    for (std::size_t i = 0; i < digits.size(); i += 2) {
      row += static_cast<char>(std::stoi(digits.substr(i, 2), nullptr, 16));
    }
    if (::pwrite(file.get(), row.data(), row.size(), offset) < 0) {
      ThrowErrno("cannot write " + segment.string());
    }
  }
}

std::map<std::string, std::string> GetStoredEntries() {
  std::string long_value;
  for (int i = 0; long_value.size() < 1030; ++i) long_value += std::to_string(i) + ' ';
  std::map<std::string, std::string> entries = {
      {"", "the empty key"},
      {"empty value", ""},
      {std::string("binary\0\xFF", 8), std::string("\0\1\2", 3)},
      {"counter", "41"},
      {"body and tail", long_value},
      {kStoredLongTtlKey, "still here"},
  };
  // Enough for some buckets to overflow.
  for (int i = 0; i < 300; ++i) entries["k" + std::to_string(i)] = std::to_string(i * i);
  return entries;
}

}  // namespace larder::test
