#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>

namespace larder {

// A read-only value that stays valid and unchanged while any copy of this object exists,
// independent of its key, its Client, the daemon and the cache. Copies are cheap, and may be used
// and destroyed by any thread and in both processes after fork.
class View {
 public:
  static constexpr std::size_t kAlignment = 64;
  // Up to this size, copying a value is cheaper than pinning it.
  static constexpr std::size_t kLargestCopy = 65536;

  View() = default;

  const char* data() const { return data_.get(); }
  std::size_t size() const { return data_ ? size_ : 0; }
  std::string_view bytes() const { return {data(), size()}; }

  // Whether the bytes are in shared memory, and so count against maxmemory until they are released.
  bool pinned() const { return data_ && pinned_; }

 private:
  friend class Client;
  View(std::shared_ptr<const char> data, std::size_t size, bool pinned)
      : data_(std::move(data)), size_(size), pinned_(pinned) {}

  std::shared_ptr<const char> data_;
  std::size_t size_ = 0;
  bool pinned_ = false;
};

}  // namespace larder
