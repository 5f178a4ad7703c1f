#include "proto/resp/writer.h"

#include <array>

namespace larder::resp {

void Writer::WriteRequest(std::span<const std::string_view> arguments) {
  BeginArray(arguments.size());
  for (const std::string_view argument : arguments) WriteString(argument);
}

void Writer::WriteDouble(std::string_view digits) {
  is_resp3() ? WriteLine(Type::kDouble, digits) : WriteString(digits);
}

void Writer::WriteString(std::string_view bytes) {
  BeginString(bytes.size());
  output_.append(bytes);
  EndString();
}

void Writer::WriteVerbatim(std::string_view text) {
  if (!is_resp3()) return WriteString(text);
  constexpr std::string_view kFormat = "txt:";
  WriteNumber(Type::kVerbatim, kFormat.size() + text.size());
  output_.append(kFormat).append(text).append(kEndOfLine);
}

void Writer::WriteLine(Type type, std::string_view text) {
  output_ += static_cast<char>(type);
  for (const char byte : text) output_ += byte == '\r' || byte == '\n' ? ' ' : byte;
  output_.append(kEndOfLine);
}

void Writer::WriteNumber(Type type, std::int64_t number) {
  std::array<char, sizeof ":-9223372036854775808\r\n"> line;
  line[0] = static_cast<char>(type);
  char* end = std::to_chars(&line[1], line.end() - kEndOfLine.size(), number).ptr;
  end += kEndOfLine.copy(end, kEndOfLine.size());
  output_.append(line.data(), end - line.data());
}

}  // namespace larder::resp
