#include "proto/resp/reply_parser.h"

#include "proto/base/limits.h"

namespace larder::resp {
namespace {

constexpr std::size_t kFormatBytes = sizeof "txt:" - 1;

ScanStatus ScanToken(std::string_view input, Token& token) {
  using enum Type;
  switch (Type{input.front()}) {
    case kStatus:
    case kError:
    case kNull:
    case kBoolean:
    case kDouble:
    case kBigNumber:
      return ScanLine(input, token);
    case kString:
    case kBlobError:
    case kVerbatim:
      return ScanString(input, token, kMaxValueBytes);
    case kInteger:
    case kArray:
    case kMap:
    case kSet:
    case kAttributes:
    case kPush:
      return ScanNumber(input, token);
  }
  return ScanStatus::kMalformed;
}

void RequireWellFormed(bool well_formed) {
  if (!well_formed) throw ProtocolError("the reply is not in Redis's protocol");
}

}  // namespace

std::optional<ReplyParser::PartialValue> ReplyParser::ParseToken() {
  if (input_.empty()) return std::nullopt;
  Token token;
  const ScanStatus status = ScanToken(input_.view(), token);
  if (status == ScanStatus::kIncomplete) return std::nullopt;
  RequireWellFormed(status == ScanStatus::kComplete);

  using enum Type;
  const Type type{input_.view().front()};
  PartialValue parsed{{type}};
  if (type == kInteger) {
    parsed.value.number = token.number;
  } else if (type == kBoolean) {
    RequireWellFormed(token.text == "t" || token.text == "f");
    parsed.value.number = token.text == "t" ? 1 : 0;
  } else if (type == kNull || token.number < 0) {
    RequireWellFormed(token.text == (type == kNull ? "" : "-1"));
    parsed.value.type = kNull;
  } else if (type == kArray || type == kSet || type == kPush) {
    parsed.remaining_elements = token.number;
  } else if (type == kMap || type == kAttributes) {
    parsed.remaining_elements = 2 * static_cast<std::uint64_t>(token.number);
  } else if (type == kVerbatim) {
    RequireWellFormed(token.text.size() >= kFormatBytes);
    parsed.value = {kString, std::string(token.text.substr(kFormatBytes))};
  } else {
    parsed.value = {type == kBlobError ? kError : type, std::string(token.text)};
  }
  input_.Consume(token.size);
  return parsed;
}

std::optional<Value> ReplyParser::ParseNext() {
  while (std::optional<PartialValue> parsed = ParseToken()) {
    RequireWellFormed(stack_.size() < kMaxDepth);
    stack_.push_back(std::move(*parsed));
    while (!stack_.empty() && stack_.back().remaining_elements == 0) {
      Value completed = std::move(stack_.back().value);
      stack_.pop_back();
      if (completed.type == Type::kAttributes) break;
      if (stack_.empty()) return completed;
      stack_.back().value.elements.push_back(std::move(completed));
      --stack_.back().remaining_elements;
    }
  }
  return std::nullopt;
}

}  // namespace larder::resp
