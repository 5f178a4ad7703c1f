// Maps a runtime directory to its segment in /dev/shm.
//
// The name derives from the directory's location: its file system, and its path within that. Every
// mount of one directory therefore gives the same name, and equal paths in two mount namespaces do
// not. A recreated directory has its predecessor's location, so the name alone proves nothing: a
// segment belongs to the directory only if the directory's `current` file has its id.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace larder {

// The name of the POSIX shared memory object. The directory need not exist.
std::string ComputeSegmentName(const std::filesystem::path& dir);

// ComputeSegmentName, unless the segment still has release 0.1.0's name, a hash of the path.
std::string FindSegmentName(const std::filesystem::path& dir);

// The id of the segment in `fd` under `layout_version`, as stored by clients and in `current`.
// Never zero, and different for a copy of the file.
std::uint64_t ComputeSegmentId(int fd, std::uint32_t layout_version);
// Whether `id` matches under any layout version, since `current` is updated after an upgrade.
bool HasSegmentId(int fd, std::uint64_t id);

}  // namespace larder
