// Converts between Redis's relative or Unix times and deadlines in cache time.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "daemon/frontends/resp/call.h"

namespace larder::resp {

struct TimeFormat {
  std::int64_t unit_ms = 1;
  bool absolute = false;

  bool operator==(const TimeFormat&) const = default;
};
inline constexpr TimeFormat kSeconds{1000, false};
inline constexpr TimeFormat kMilliseconds{1, false};
inline constexpr TimeFormat kUnixSeconds{1000, true};
inline constexpr TimeFormat kUnixMilliseconds{1, true};

inline CommandError MakeExpireTimeError(const Call& call) {
  return {"ERR invalid expire time in '" + std::string(call.command->name) + "' command"};
}

// A `time` in the past gives an expired deadline. Throws CommandError if Unix time overflows.
inline Deadline ToDeadline(Call& call, std::int64_t time, TimeFormat format) {
  const std::int64_t now_ms = call.store().now_ms();
  std::int64_t ms = 0;
  if (__builtin_mul_overflow(time, format.unit_ms, &ms)) throw MakeExpireTimeError(call);
  if (ms <= 0) return now_ms;
  if (format.absolute || ms > kMaxDeadline) {
    const std::int64_t unix_now_ms = now_ms + call.engine().GetUnixOffsetMs();
    if (!format.absolute && ms > INT64_MAX - unix_now_ms) throw MakeExpireTimeError(call);
    if (format.absolute) ms -= unix_now_ms;
  }
  return ms <= 0 ? now_ms : ComputeDeadlineAfter(now_ms, ms);
}

inline std::int64_t FromDeadline(Call& call, Deadline deadline, TimeFormat format) {
  const std::int64_t ms = format.absolute ? deadline + call.engine().GetUnixOffsetMs()
                                          : deadline - call.store().now_ms();
  return (ms + format.unit_ms / 2) / format.unit_ms;
}

// Sets the deadline of an existing `key`, or deletes the key if `deadline` has passed.
inline void ApplyDeadline(Call& call, const Key& key, Deadline deadline) {
  Store& store = call.store();
  if (HasPassed(deadline, store.now_ms())) {
    store.Delete(key);
  } else {
    store.SetDeadline(key, deadline);
  }
}

// Parses EX, PX, EXAT or PXAT with its time, or the alternative `keyword`.
class ExpiryOption {
 public:
  // `keyword` is "keepttl" or "persist".
  explicit ExpiryOption(std::string_view keyword) : keyword_(keyword) {}
  ExpiryOption(std::string_view time, TimeFormat format) : format_(format), time_(time) {}

  // Consumes the next option if it is an expiry option. Throws CommandError if options conflict.
  bool Accept(OptionParser& options) {
    static constexpr std::array<std::pair<std::string_view, TimeFormat>, 4> kTimeOptions = {
        {{"ex", kSeconds},
         {"px", kMilliseconds},
         {"exat", kUnixSeconds},
         {"pxat", kUnixMilliseconds}}};
    if (options.Accept(keyword_)) {
      if (has_time()) throw CommandError{kSyntaxError};
      has_keyword_ = true;
      return true;
    }
    for (const auto& [name, format] : kTimeOptions) {
      if (!options.Accept(name)) continue;
      if (has_keyword_ || format_.value_or(format) != format) throw CommandError{kSyntaxError};
      format_ = format;
      time_ = options.TakeArgument();
      return true;
    }
    return false;
  }

  bool has_keyword() const { return has_keyword_; }
  bool has_time() const { return format_.has_value(); }

  // Returns kNoDeadline if no time was given. Throws CommandError if the time is not positive.
  Deadline ComputeDeadline(Call& call) const {
    if (!format_) return kNoDeadline;
    const std::int64_t time = ToInteger(time_);
    if (time <= 0) throw MakeExpireTimeError(call);
    return ToDeadline(call, time, *format_);
  }

 private:
  std::string_view keyword_;
  bool has_keyword_ = false;
  std::optional<TimeFormat> format_;
  std::string_view time_;
};

}  // namespace larder::resp
