#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "proto/resp/token.h"

namespace larder::resp {

enum class Version : std::uint8_t { kResp2 = 2, kResp3 = 3 };

// Appends requests or replies to a string. Under RESP2, each of RESP3's types takes the form that
// Redis gives it.
class Writer {
 public:
  explicit Writer(std::string& output, Version version = Version::kResp2)
      : output_(output), version_(version) {}

  std::string& output() { return output_; }
  void set_version(Version version) { version_ = version; }

  void WriteRequest(std::span<const std::string_view> arguments);

  void WriteOk() { output_.append("+OK\r\n"); }
  // In these two, line breaks become spaces. An error starts with its code, such as "ERR".
  void WriteStatus(std::string_view text) { WriteLine(Type::kStatus, text); }
  void WriteError(std::string_view text) { WriteLine(Type::kError, text); }

  void WriteInteger(std::int64_t number) { WriteNumber(Type::kInteger, number); }
  void WriteDouble(std::string_view digits);
  void WriteString(std::string_view bytes);
  // Between these two, append exactly `size` bytes to output().
  void BeginString(std::size_t size) { WriteNumber(Type::kString, size); }
  void EndString() { output_.append(kEndOfLine); }
  // A verbatim string of format "txt".
  void WriteVerbatim(std::string_view text);
  void WriteNull() { output_.append(is_resp3() ? "_\r\n" : "$-1\r\n"); }
  void WriteNullArray() { output_.append(is_resp3() ? "_\r\n" : "*-1\r\n"); }

  // These write only the header. The caller then writes the elements.
  void BeginArray(std::size_t size) { WriteNumber(Type::kArray, size); }
  void BeginSet(std::size_t size) { WriteNumber(is_resp3() ? Type::kSet : Type::kArray, size); }
  void BeginMap(std::size_t pairs) {
    is_resp3() ? WriteNumber(Type::kMap, pairs) : BeginArray(2 * pairs);
  }

 private:
  bool is_resp3() const { return version_ == Version::kResp3; }
  void WriteLine(Type type, std::string_view text);
  void WriteNumber(Type type, std::int64_t number);

  std::string& output_;
  Version version_;
};

}  // namespace larder::resp
