// The keys and values for every store. Both are computed from a KeyId, so any process can make a
// key or check a value in a few instructions and without a table.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace larder::bench {

using KeyId = std::uint32_t;

class Key {
 public:
  static constexpr std::size_t kSize = 16;

  Key() = default;
  explicit Key(KeyId id) { Assign(id); }

  // A prefix, then a letter for each four bits of `id`. Keys sort as their numbers do.
  void Assign(KeyId id) {
    std::uint64_t letters = id;
    letters = (letters | letters << 16) & 0x0000ffff0000ffff;
    letters = (letters | letters << 8) & 0x00ff00ff00ff00ff;
    letters = (letters | letters << 4) & 0x0f0f0f0f0f0f0f0f;
    letters = __builtin_bswap64(letters) + 0x6161616161616161;
    std::memcpy(text_.data(), "session:", 8);
    std::memcpy(text_.data() + 8, &letters, 8);
  }

  std::string_view view() const { return {text_.data(), kSize}; }

 private:
  alignas(kSize) std::array<char, kSize> text_{};
};

// Values of one size, at least 16 bytes: a fixed body between two stamps derived from the KeyId.
class ValueGenerator {
 public:
  explicit ValueGenerator(std::size_t size) : buffer_(size, '\0') {
    for (std::size_t i = 0; i < size; ++i) buffer_[i] = static_cast<char>(ComputeStamp(i) >> 56);
  }

  // Valid until the next call.
  std::string_view Generate(KeyId id) {
    const std::uint64_t stamp = ComputeStamp(id);
    std::memcpy(buffer_.data(), &stamp, kStampSize);
    std::memcpy(buffer_.data() + buffer_.size() - kStampSize, &stamp, kStampSize);
    return buffer_;
  }

  // Checks the length and both stamps, which is cheap enough for a timed loop.
  bool CheckStamps(KeyId id, std::string_view value) const {
    const std::uint64_t stamp = ComputeStamp(id);
    return value.size() == buffer_.size() && std::memcmp(value.data(), &stamp, kStampSize) == 0 &&
           std::memcmp(value.data() + value.size() - kStampSize, &stamp, kStampSize) == 0;
  }

  bool CheckAllBytes(KeyId id, std::string_view value) const {
    return CheckStamps(id, value) && GetBody(value) == GetBody(buffer_);
  }

 private:
  static constexpr std::size_t kStampSize = sizeof(std::uint64_t);

  static std::uint64_t ComputeStamp(std::uint64_t id) { return (id + 1) * 0x9e3779b97f4a7c15; }
  static std::string_view GetBody(std::string_view value) {
    return value.substr(kStampSize, value.size() - 2 * kStampSize);
  }

  std::string buffer_;
};

}  // namespace larder::bench
