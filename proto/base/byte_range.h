#pragma once

#include <cstdint>

namespace larder {

struct ByteRange {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  std::uint64_t end() const { return offset + size; }
};

}  // namespace larder
