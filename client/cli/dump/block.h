#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace larder::cli::dump {

// One block's payload. The buffer is reused between blocks without being cleared.
class Block {
 public:
  char* data() { return buffer_.data(); }
  std::size_t size() const { return size_; }
  std::string_view payload() const { return {buffer_.data(), size_}; }

  // Returns a pointer to the appended bytes, and invalidates earlier pointers.
  char* Extend(std::size_t bytes) {
    size_ += bytes;
    if (size_ > buffer_.size()) [[unlikely]] {
      buffer_.resize(size_ + kGrowthBytes);
    }
    return buffer_.data() + size_ - bytes;
  }
  void Truncate(std::size_t size) { size_ = size; }

  std::int64_t time_ms = 0;

 private:
  static constexpr std::size_t kGrowthBytes = 64 << 10;

  std::vector<char> buffer_;
  std::size_t size_ = 0;
};

}  // namespace larder::cli::dump
