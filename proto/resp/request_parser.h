#pragma once

#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <string>
#include <string_view>
#include <vector>

#include "proto/base/limits.h"
#include "proto/resp/token.h"

namespace larder::resp {

struct RequestLimits {
  std::size_t argument_count = std::size_t{1} << 20;
  std::size_t argument_bytes = kMaxValueBytes;
};

// The arguments of any number of requests. Each points into the input, or into `unquoted`.
struct ArgumentList {
  std::vector<std::string_view> views;
  std::forward_list<std::string> unquoted;
};

// Parses requests: arrays of bulk strings, or inline commands. It copies no array, allocates
// nothing based on a declared length, and takes linear time however the input is fragmented.
class RequestParser {
 public:
  // Appends the arguments of the first request in `input` (none for a blank line) and returns its
  // size in bytes. Returns zero if it is incomplete: call again with more input, or use a new
  // parser. Throws ProtocolError with Redis's message.
  std::size_t Parse(std::string_view input, const RequestLimits& limits, ArgumentList& arguments);

  // The incomplete request is at least this long.
  std::size_t expected_size() const { return expected_size_; }

 private:
  std::size_t ParseArray(std::string_view input, const RequestLimits& limits,
                         std::vector<std::string_view>* arguments);

  // The validated prefix of an incomplete array.
  std::size_t checked_bytes_ = 0;
  std::int64_t remaining_arguments_ = 0;
  std::size_t expected_size_ = 0;
};

}  // namespace larder::resp
