#pragma once

#include <expected>
#include <memory>
#include <string>
#include <string_view>

#include "daemon/frontends/upstream/upstream_connection.h"
#include "daemon/store/integer.h"
#include "proto/ipc/upstream_call.h"
#include "proto/segment/entry.h"
#include "proto/text/display.h"

namespace larder::upstream {

struct Request {
  RequestHeader header;
  std::string_view key;
  std::string_view value;
};

struct Response {
  static Response FromError(CallError call_error, std::string message) {
    return {.error = call_error, .bytes = std::make_shared<const std::string>(std::move(message))};
  }

  std::int64_t number = 0;
  Status status = Status::kOk;
  CallError error = CallError::kNone;
  std::shared_ptr<const std::string> bytes;  // The value or the message, if there is one.
};

inline constexpr std::int64_t kTtlOfAbsentKey = -2;

// ARGV: the delta; an absent key's new value, or "absent" or "overflow"; its TTL or 0. The sum is
// returned as text, since Lua's numbers have only 53 bits.
inline constexpr std::string_view kIncrementScript = R"(
if redis.call('EXISTS', KEYS[1]) == 1 then
  local sum = redis.pcall('INCRBY', KEYS[1], ARGV[1])
  return type(sum) == 'table' and sum or redis.call('GET', KEYS[1])
end
if ARGV[2] == 'absent' then return false end
if ARGV[2] == 'overflow' then return redis.error_reply('ERR increment would overflow') end
if ARGV[3] == '0' then redis.call('SET', KEYS[1], ARGV[2])
else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return ARGV[2])";

inline std::string FormatTtlArgument(const RequestHeader& header) {
  return std::to_string(std::min(header.ttl_ms, kMaxDeadline));
}

inline CommandPipeline MakeSetCommand(const Request& write) {
  const RequestHeader& header = write.header;
  const std::string ttl = FormatTtlArgument(header);
  std::vector<std::string_view> args = {"SET", write.key, write.value};
  if (header.ttl_ms != 0) args.insert(args.end(), {"PX", ttl});
  if ((header.flags & kKeepTtl) != 0) args.emplace_back("KEEPTTL");
  if ((header.flags & kOnlyIfAbsent) != 0) args.emplace_back("NX");
  if ((header.flags & kOnlyIfPresent) != 0) args.emplace_back("XX");
  return CommandPipeline(args);
}

inline CommandPipeline MakeIncrementCommand(const Request& write) {
  const RequestHeader& header = write.header;
  const std::string delta = std::to_string(header.operand);
  const bool must_exist = (header.flags & kOnlyIfPresent) != 0;
  if (!must_exist && header.extra == 0 && header.ttl_ms == 0) return {"INCRBY", write.key, delta};
  std::int64_t sum = 0;
  const bool overflows = __builtin_add_overflow(header.extra, header.operand, &sum);
  const std::string initial = overflows ? "overflow" : std::to_string(sum);
  return {"EVAL",
          kIncrementScript,
          "1",
          write.key,
          delta,
          must_exist ? "absent" : initial,
          FormatTtlArgument(header)};
}

inline Response MakeUnexpectedReplyResponse() {
  return Response::FromError(
      CallError::kUpstream, "unexpected reply from the upstream; check that it is Redis or Valkey");
}

inline Response TranslateError(std::string_view error) {
  if (error.starts_with("WRONGTYPE")) {
    return Response::FromError(CallError::kWrongType,
                               "upstream, this key holds a list, hash or other type that is not a "
                               "string; use a Redis client for it, or another key");
  }
  if (error.starts_with("ERR value is not an integer")) return {.status = Status::kNotAnInteger};
  if (error.starts_with("ERR increment") && error.contains("overflow")) {
    return {.status = Status::kOverflow};
  }
  return Response::FromError(
      error.starts_with("OOM") ? CallError::kOutOfMemory : CallError::kUpstream,
      "the upstream returned: " + QuoteBytes(error.substr(0, kMaxQuotedBytes)));
}

inline std::optional<Response> FindErrorResponse(const Outcome& outcome) {
  if (!outcome) return Response::FromError(CallError::kUpstream, outcome.error().message);
  if (outcome->front().type == resp::Type::kError) return TranslateError(outcome->front().text);
  return std::nullopt;
}

// Returns one atomic command, or an error response if Redis has no equivalent of `write`.
inline std::expected<CommandPipeline, Response> MakeWriteCommand(const Request& write) {
  const auto reject = [](std::string message) {
    return std::unexpected(Response::FromError(CallError::kUnsupported, std::move(message)));
  };
  switch (write.header.op) {
    case Op::kSet:
      return MakeSetCommand(write);
    case Op::kDelete:
      return CommandPipeline{"DEL", write.key};
    case Op::kIncrement:
      return MakeIncrementCommand(write);
    case Op::kExpire:
      return CommandPipeline{"PEXPIRE", write.key, FormatTtlArgument(write.header)};
    case Op::kPersist:
      // PERSIST cannot tell an absent key from one without a TTL.
      return CommandPipeline{"GETEX", write.key, "PERSIST"};
    case Op::kCompareAndSwap:
      return reject(
          "compare-and-swap is rejected for a mirrored key, since its token is invalid on other "
          "hosts; use a transaction on the upstream, or a key outside upstream-prefixes");
    default:
      return reject(
          "this operation is rejected for a mirrored key, since it would affect only this host; "
          "use a key outside upstream-prefixes");
  }
}

// Each converts the first reply in `outcome`.
inline Response MakeWriteResponse(const RequestHeader& write, const Outcome& outcome) {
  if (!outcome && outcome.error().sent) {
    return Response::FromError(
        CallError::kOutcomeUnknown,
        "this write applies wholly or not at all, so read the key, or repeat the "
        "write if that is safe: " +
            outcome.error().message);
  }
  if (std::optional<Response> error = FindErrorResponse(outcome)) return *error;
  const resp::Value& reply = outcome->front();
  if (reply.type == resp::Type::kNull) {
    return {.status = (write.flags & kOnlyIfAbsent) != 0 ? Status::kExists : Status::kNotFound};
  }
  if (write.op == Op::kExpire && reply.number == 0) return {.status = Status::kNotFound};
  if (write.op != Op::kDelete && write.op != Op::kIncrement) return {};
  const std::optional<std::int64_t> number =
      reply.type == resp::Type::kInteger ? reply.number : ParseInteger(reply.text);
  return number ? Response{*number} : MakeUnexpectedReplyResponse();
}

inline Response MakeGetResponse(Outcome& outcome) {
  if (std::optional<Response> error = FindErrorResponse(outcome)) return *error;
  resp::Value& reply = outcome->front();
  if (reply.type == resp::Type::kNull) return {.status = Status::kNotFound};
  if (reply.type != resp::Type::kString) return MakeUnexpectedReplyResponse();
  return {.bytes = std::make_shared<const std::string>(std::move(reply.text))};
}

inline Response MakeTtlResponse(const Outcome& outcome) {
  if (std::optional<Response> error = FindErrorResponse(outcome)) return *error;
  const resp::Value& reply = outcome->front();
  if (reply.type != resp::Type::kInteger) return MakeUnexpectedReplyResponse();
  return reply.number == kTtlOfAbsentKey ? Response{.status = Status::kNotFound}
                                         : Response{reply.number};
}

}  // namespace larder::upstream
