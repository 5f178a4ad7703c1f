#include "proto/resp/request_parser.h"

#include <cctype>

#include "proto/base/parsing.h"

namespace larder::resp {
namespace {

bool IsBlank(char byte) { return std::isspace(static_cast<unsigned char>(byte)) != 0; }

// A quote may open in the middle of an argument, but must close at its end.
std::string ConsumeArgument(std::string_view& rest) {
  const auto is_at_end = [&] { return rest.empty() || IsBlank(rest.front()); };
  std::string argument;
  while (!is_at_end() && rest.front() != '"' && rest.front() != '\'') argument += ConsumeByte(rest);
  if (is_at_end()) return argument;
  const std::optional<std::string> quoted = ConsumeQuoted(rest);
  if (!quoted || !is_at_end()) throw ProtocolError("unbalanced quotes in request");
  return argument + *quoted;
}

std::size_t ParseInline(std::string_view input, ArgumentList& arguments) {
  const std::size_t end = input.substr(0, kMaxLineBytes).find('\n');
  if (end == std::string_view::npos) {
    if (input.size() >= kMaxLineBytes) throw ProtocolError("too big inline request");
    return 0;
  }
  for (std::string_view rest = input.substr(0, end); !rest.empty();) {
    if (IsBlank(rest.front())) {
      rest.remove_prefix(1);
    } else {
      arguments.views.emplace_back(arguments.unquoted.emplace_front(ConsumeArgument(rest)));
    }
  }
  return end + 1;
}

}  // namespace

std::size_t RequestParser::Parse(std::string_view input, const RequestLimits& limits,
                                 ArgumentList& arguments) {
  if (input.empty()) return 0;
  if (Type{input.front()} != Type::kArray) return ParseInline(input, arguments);
  // `input` may have moved since the last call, so views are collected only at the end.
  if (checked_bytes_ != 0 && ParseArray(input, limits, nullptr) == 0) return 0;
  const std::size_t previous_count = arguments.views.size();
  const std::size_t size = ParseArray(input, limits, &arguments.views);
  if (size == 0) arguments.views.resize(previous_count);
  return size;
}

std::size_t RequestParser::ParseArray(std::string_view input, const RequestLimits& limits,
                                      std::vector<std::string_view>* arguments) {
  std::size_t offset = checked_bytes_;
  std::int64_t remaining = remaining_arguments_;
  if (offset == 0) {
    Token header;
    const ScanStatus status = ScanNumber(input, header);
    if (status == ScanStatus::kIncomplete) return 0;
    if (status == ScanStatus::kMalformed ||
        header.number > static_cast<std::int64_t>(limits.argument_count)) {
      throw ProtocolError("invalid multibulk length");
    }
    offset = header.size;
    remaining = header.number;
  }
  for (; remaining > 0; --remaining) {
    Token argument;
    ScanStatus status = ScanStatus::kIncomplete;
    if (offset < input.size()) {
      if (Type{input[offset]} != Type::kString) {
        throw ProtocolError(std::string("expected '$', got '") + input[offset] + "'");
      }
      status = ScanString(input.substr(offset), argument, limits.argument_bytes);
    }
    if (status == ScanStatus::kIncomplete) {
      checked_bytes_ = offset;
      remaining_arguments_ = remaining;
      expected_size_ = offset + argument.size;
      return 0;
    }
    if (status == ScanStatus::kMalformed || argument.number < 0) {
      throw ProtocolError("invalid bulk length");
    }
    if (arguments != nullptr) arguments->push_back(argument.text);
    offset += argument.size;
  }
  *this = {};
  return offset;
}

}  // namespace larder::resp
