#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "proto/base/mapping.h"
#include "proto/segment/entry.h"
#include "proto/segment/segment.h"

namespace larder::test {

// Direct access to a segment, to set up a test, verify the setup, or inject corruption.
class SegmentProbe {
 public:
  struct EntryLocation {
    SlotId slot = kNoSlot;
    std::uint64_t entry_offset = 0;
    EntryHeader header;

    std::uint64_t value_offset() const {
      return header.body.size != 0 ? header.body.offset
                                   : entry_offset + header.key_offset() + header.key_size;
    }
  };

  explicit SegmentProbe(const std::filesystem::path& segment);

  // Uses the segment's current layout.
  SegmentView view() const;
  std::uint64_t GetHomeBucket(std::string_view key) const;
  // Returns `prefix` plus a number, such that the key's home in the current table is `home`.
  std::string FindKeyWithHome(const std::string& prefix, std::uint64_t home) const;
  // Throws if the key is absent.
  EntryLocation Find(std::string_view key) const;

  // Uses pread, which unlike the mapping does not fault released pages back in.
  std::string ReadBytes(std::uint64_t offset, std::size_t size) const;
  std::uint64_t GetResidentBytes() const;

 private:
  UniqueFd file_;
  Mapping mapping_;
};

}  // namespace larder::test
