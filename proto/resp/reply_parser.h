#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/resp/byte_queue.h"
#include "proto/resp/token.h"

namespace larder::resp {

// A reply or a push. Every null type becomes kNull, and every error type kError. A verbatim string
// becomes a kString without its format prefix.
struct Value {
  Type type = Type::kNull;
  std::string text;             // Of a string, status, error, double or big number.
  std::int64_t number = 0;      // Of an integer or boolean.
  std::vector<Value> elements;  // For a map, alternating keys and values.

  bool operator==(const Value&) const = default;
};

// An incremental parser of RESP2 and RESP3 replies. It discards attributes, and allocates only for
// bytes already received.
class ReplyParser {
 public:
  static constexpr std::size_t kMaxDepth = 32;

  void Feed(std::string_view bytes) { input_.GetAppendBuffer().append(bytes); }

  // The next value, or nullopt if it is incomplete. Throws ProtocolError.
  std::optional<Value> ParseNext();

 private:
  struct PartialValue {
    Value value;
    std::uint64_t remaining_elements = 0;
  };

  // One token, which for an aggregate is only its header.
  std::optional<PartialValue> ParseToken();

  ByteQueue input_;
  std::vector<PartialValue> stack_;  // The outermost first.
};

}  // namespace larder::resp
