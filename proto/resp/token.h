// The grammar of RESP2 and RESP3, Redis's protocol. Requests and replies are both made of tokens: a
// type byte, a line, and for strings the bytes whose number the line gives.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <stdexcept>
#include <string_view>

namespace larder::resp {

enum class Type : char {
  kStatus = '+',
  kError = '-',
  kInteger = ':',
  kString = '$',
  kArray = '*',
  // The rest are RESP3's.
  kNull = '_',
  kBoolean = '#',
  kDouble = ',',
  kBigNumber = '(',
  kBlobError = '!',
  kVerbatim = '=',
  kMap = '%',
  kSet = '~',
  kAttributes = '|',
  kPush = '>',
};

inline constexpr std::string_view kEndOfLine = "\r\n";
inline constexpr std::size_t kMaxLineBytes = std::size_t{64} << 10;

// The rest of the stream cannot be parsed.
class ProtocolError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class ScanStatus : std::uint8_t { kComplete, kIncomplete, kMalformed };

struct Token {
  std::string_view text;
  std::int64_t number = 0;  // An integer, or a length. A length of -1 is RESP2's null.
  std::size_t size = 0;     // In the input. Known for an incomplete string once its header is read.
};

// In these three, `input` starts with the token's type byte.

inline ScanStatus ScanLine(std::string_view input, Token& token,
                           std::size_t max_bytes = kMaxLineBytes) {
  const std::string_view head = input.substr(0, max_bytes);
  const std::size_t end = std::find(head.begin(), head.end(), '\r') - head.begin();
  if (end == max_bytes) return ScanStatus::kMalformed;
  if (end + kEndOfLine.size() > input.size()) return ScanStatus::kIncomplete;
  token.text = input.substr(1, end - 1);
  token.size = end + kEndOfLine.size();
  return input[end + 1] == '\n' ? ScanStatus::kComplete : ScanStatus::kMalformed;
}

inline ScanStatus ScanNumber(std::string_view input, Token& token) {
  const ScanStatus status = ScanLine(input, token, sizeof ":-9223372036854775808");
  if (status != ScanStatus::kComplete) return status;
  const auto [end, error] = std::from_chars(token.text.begin(), token.text.end(), token.number);
  return error == std::errc() && end == token.text.end() ? status : ScanStatus::kMalformed;
}

inline ScanStatus ScanString(std::string_view input, Token& token, std::size_t max_bytes) {
  const ScanStatus status = ScanNumber(input, token);
  if (status != ScanStatus::kComplete || token.number == -1) return status;
  const auto length = static_cast<std::size_t>(token.number);
  if (length > max_bytes) return ScanStatus::kMalformed;
  const std::size_t start = token.size;
  token.size += length + kEndOfLine.size();
  if (token.size > input.size()) return ScanStatus::kIncomplete;
  token.text = {input.data() + start, length};
  return input[start + length] == '\r' && input[start + length + 1] == '\n'
             ? status
             : ScanStatus::kMalformed;
}

}  // namespace larder::resp
