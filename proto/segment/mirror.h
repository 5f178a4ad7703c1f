// Keys whose authoritative values are in an upstream Redis. See docs/upstream.md.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace larder {

// The set of mirrored keys. Trivially copyable, because the handshake carries it.
class MirrorScope {
 public:
  static constexpr std::size_t kMaxListBytes = 1022;

  // The empty set.
  MirrorScope() = default;
  // `list` is prefixes with a space between them, or empty for every key.
  explicit MirrorScope(std::string_view list)
      : size_plus_one_(static_cast<std::uint16_t>(std::min(list.size(), kMaxListBytes) + 1)) {
    list.copy(list_.data(), list_.size());
  }

  explicit operator bool() const { return size_plus_one_ != 0; }
  bool operator==(const MirrorScope&) const = default;

  bool ContainsKey(std::string_view key) const {
    return HasMatchingPrefix([key](std::string_view prefix) { return key.starts_with(prefix); });
  }
  // Whether some key that starts with `key_prefix` is mirrored.
  bool OverlapsPrefix(std::string_view key_prefix) const {
    return HasMatchingPrefix([key_prefix](std::string_view prefix) {
      return key_prefix.starts_with(prefix) || prefix.starts_with(key_prefix);
    });
  }

  // Requires a non-empty scope.
  std::string_view list() const {
    return {list_.data(), std::min<std::size_t>(size_plus_one_ - 1, kMaxListBytes)};
  }

 private:
  template <typename Predicate>
  bool HasMatchingPrefix(const Predicate& predicate) const {
    if (!*this) return false;
    for (std::string_view rest = list();;) {
      const std::size_t end = rest.find(' ');
      if (predicate(rest.substr(0, end))) return true;
      if (end == std::string_view::npos) return false;
      rest.remove_prefix(end + 1);
    }
  }

  std::uint16_t size_plus_one_ = 0;
  std::array<char, kMaxListBytes> list_{};
};

// In a mirrored entry, the write stamp holds the source id (the upstream connection that receives
// the key's invalidations), and kAbsentStamp if the entry records an absent key.
inline constexpr std::uint32_t kMaxSources = 256;
inline constexpr std::uint32_t kAbsentStamp = kMaxSources;
constexpr std::uint32_t GetSourceId(std::uint32_t stamp) { return stamp % kMaxSources; }

}  // namespace larder
