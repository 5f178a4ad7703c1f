#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "daemon/cache/instance_guard.h"
#include "daemon/memory/segment_file.h"
#include "proto/base/mapping.h"

namespace larder {

// The daemon's socket directory, locked against other daemons, and its InstanceFile.
class RuntimeDirectory {
 public:
  // Creates `path` if it does not exist. Throws std::runtime_error.
  explicit RuntimeDirectory(const std::filesystem::path& path);

  // The name of this directory's segment. It first renames a segment of release 0.1.0.
  std::string MigrateSegmentName() const;
  // Throws CorruptSegmentError if `segment` was used by another directory at this location.
  void CheckOwnership(const SegmentFile& segment) const;

  // Publishes to all clients, including those of an earlier segment, that this daemon serves
  // `segment`. Returns the instance id.
  std::uint64_t PublishInstance(const SegmentFile& segment);
  // Whether this directory was removed, and another daemon has started in its replacement.
  bool IsReplaced() const;
  // Removes the sockets of this directory, and never those of a replacement.
  void RemoveSockets() const;

  int read_only_instance_fd() const { return read_only_instance_file_.get(); }

 private:
  const std::filesystem::path path_;
  UniqueFd directory_;
  UniqueFd lock_;
  UniqueFd read_only_instance_file_;
  Mapping instance_mapping_;
  std::optional<InstanceGuard> guard_;
};

}  // namespace larder
