// A sparse segment as text: its size, then a line for each 64 bytes that are not all zero, with
// their offset and the bytes up to the last that is not zero. All of it is in hexadecimal.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace larder::test {

std::filesystem::path GetStoredSegmentPath(std::uint32_t layout_version);

void StoreSegment(const std::filesystem::path& segment, const std::filesystem::path& text_path);
// Writes the segment's id to the instance file in `dir`, as a `layout_version` daemon would.
void WriteInstanceFile(const std::filesystem::path& segment, std::uint32_t layout_version,
                       const std::filesystem::path& dir);
void RestoreSegment(const std::filesystem::path& text_path, const std::filesystem::path& segment);

// The live entries of every stored segment. It also has kStoredExpiredKey.
std::map<std::string, std::string> GetStoredEntries();
// Deadlines are relative to boot, so these two are far enough out to hold on any boot.
inline constexpr const char* kStoredLongTtlKey = "expires in a century";
inline constexpr const char* kStoredExpiredKey = "expired 1 ms after boot";

}  // namespace larder::test
