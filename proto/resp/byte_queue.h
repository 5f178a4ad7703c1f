#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace larder::resp {

// A socket's input or output buffer. An empty queue holds no memory.
class ByteQueue {
 public:
  std::string_view view() const { return std::string_view(bytes_).substr(start_); }
  std::size_t size() const { return bytes_.size() - start_; }
  bool empty() const { return size() == 0; }
  // size() plus the consumed bytes that are not yet freed.
  std::size_t retained_bytes() const { return bytes_.size(); }

  // The string to append to. Calling this may move the bytes.
  std::string& GetAppendBuffer() {
    if (start_ > size()) Compact();
    return bytes_;
  }

  // May move the remaining bytes.
  void Consume(std::size_t count) {
    start_ += count;
    if (empty() || (start_ > kCompactionThresholdBytes && size() < kCompactionThresholdBytes))
      Compact();
  }

 private:
  static constexpr std::size_t kCompactionThresholdBytes = std::size_t{256} << 10;

  void Compact() {
    std::string(view()).swap(bytes_);
    start_ = 0;
  }

  std::string bytes_;
  std::size_t start_ = 0;
};

}  // namespace larder::resp
