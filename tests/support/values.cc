#include "tests/support/values.h"

#include <cstring>

#include "proto/base/hash.h"

namespace larder::test {

std::string MakeValue(std::string_view key, std::uint64_t version, std::size_t size) {
  std::string value(size, '\0');
  const std::uint64_t step = HashBytes(key, version * 0x9E3779B97F4A7C15U + size) | 1;
  std::uint64_t word = version;
  std::size_t offset = 0;
  for (; offset + sizeof word <= size; offset += sizeof word, word += step) {
    std::memcpy(&value[offset], &word, sizeof word);
  }
  std::memcpy(&value[offset], &word, size - offset);
  return value;
}

std::optional<std::uint64_t> CheckValue(std::string_view key, std::string_view value) {
  if (value.size() < kMinCheckedValueSize) return std::nullopt;
  std::uint64_t version = 0;
  std::memcpy(&version, value.data(), sizeof version);
  if (value != MakeValue(key, version, value.size())) return std::nullopt;
  return version;
}

}  // namespace larder::test
