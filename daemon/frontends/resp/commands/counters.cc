#include <array>
#include <cctype>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "daemon/frontends/resp/expiry.h"

namespace larder::resp {
namespace {

constexpr const char* kNotAFloat = "ERR value is not a valid float";
constexpr const char* kNotFinite = "ERR increment would produce NaN or Infinity";
// Enough for every digit of the largest long double.
constexpr std::size_t kMaxNumberBytes = 5 * kKiB;

long double ToFloat(std::string_view argument, const char* error_message = kNotAFloat) {
  if (argument.empty() || argument.size() >= kMaxNumberBytes ||
      std::isspace(static_cast<unsigned char>(argument[0])) != 0) {
    throw CommandError{error_message};
  }
  const std::string text(argument);
  char* end = nullptr;
  errno = 0;
  const long double number = std::strtold(text.c_str(), &end);
  const bool out_of_range = errno == ERANGE && (std::isinf(number) || number == 0);
  if (end != text.c_str() + text.size() || out_of_range || std::isnan(number)) {
    throw CommandError{error_message};
  }
  return number;
}

std::string FormatFloat(long double number) {
  std::array<char, kMaxNumberBytes> digits;
  std::string text(digits.data(), std::snprintf(digits.data(), digits.size(), "%.17Lf", number));
  text.resize(text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.pop_back();
  return text == "-0" ? "0" : text;
}

// An absent key counts as zero.
std::string ReadNumberText(Call& call, const Key& key, const std::optional<Entry>& entry) {
  if (!entry) return "0";
  return entry->header.value_size() < kMaxNumberBytes ? call.CopyValue(key, entry) : "";
}

void IncrementKey(Call& call, std::int64_t delta) {
  const Reply sum = call.store().Increment(call.GetKey(1), delta, 0, {.keep_ttl = true});
  call.CheckStatus(sum.status);
  call.reply.WriteInteger(sum.number);
}

void HandleIncr(Call& call) { IncrementKey(call, 1); }

void HandleDecr(Call& call) { IncrementKey(call, -1); }

void HandleIncrby(Call& call) { IncrementKey(call, ToInteger(call.args[2])); }

void HandleDecrby(Call& call) {
  const std::int64_t amount = ToInteger(call.args[2]);
  if (amount == INT64_MIN) throw CommandError{"ERR decrement would overflow"};
  IncrementKey(call, -amount);
}

void HandleIncrbyfloat(Call& call) {
  const Key key = call.GetKey(1);
  const long double sum =
      ToFloat(ReadNumberText(call, key, call.Peek(key))) + ToFloat(call.args[2]);
  if (!std::isfinite(sum)) throw CommandError{kNotFinite};
  const std::string text = FormatFloat(sum);
  call.Write(key, text, {.keep_ttl = true});
  call.reply.WriteString(text);
}

// The numeric types of INCREX. Each Number is wide enough for intermediate results.
struct IntegerTraits {
  using Number = __int128_t;
  static constexpr Number kLowest = INT64_MIN;
  static constexpr Number kHighest = INT64_MAX;

  static Number Parse(std::string_view argument, const std::string& name) {
    return ToInteger(argument, ("ERR " + name + " is not an integer or out of range").c_str());
  }
  static std::string ToString(Number number) {
    return std::to_string(static_cast<std::int64_t>(number));
  }
  static void WriteReply(Writer& reply, Number number) {
    reply.WriteInteger(static_cast<std::int64_t>(number));
  }
};

struct FloatTraits {
  using Number = long double;
  static constexpr Number kHighest = std::numeric_limits<Number>::max();
  static constexpr Number kLowest = -kHighest;

  static Number Parse(std::string_view argument, const std::string& name) {
    return ToFloat(argument, ("ERR " + name + " is not a valid float").c_str());
  }
  static std::string ToString(Number number) { return FormatFloat(number); }
  static void WriteReply(Writer& reply, Number number) { reply.WriteDouble(FormatFloat(number)); }
};

// The bounds stay unparsed, because a later option may determine their type.
class IncrexOptions {
 public:
  explicit IncrexOptions(OptionParser options) {
    while (!options.empty()) TakeOption(options);
    ThrowSyntaxErrorIf(keep_existing_ttl && expiry.has_keyword());
  }

  bool changes_ttl() const { return expiry.has_time() || expiry.has_keyword(); }

  std::optional<std::int64_t> integer_amount;
  std::optional<long double> float_amount;
  std::optional<std::string_view> lower_bound;
  std::optional<std::string_view> upper_bound;
  bool saturate = false;
  bool keep_existing_ttl = false;
  ExpiryOption expiry{"persist"};

 private:
  static void ThrowSyntaxErrorIf(bool condition) {
    if (condition) throw CommandError{kSyntaxError};
  }

  void TakeOption(OptionParser& options) {
    if (options.Accept("byint")) {
      ThrowSyntaxErrorIf(integer_amount || float_amount);
      integer_amount = IntegerTraits::Parse(options.TakeArgument(), "Increment");
    } else if (options.Accept("byfloat")) {
      ThrowSyntaxErrorIf(integer_amount || float_amount);
      float_amount = FloatTraits::Parse(options.TakeArgument(), "Increment");
      if (std::isinf(*float_amount)) throw CommandError{"ERR BYFLOAT increment cannot be Infinity"};
    } else if (options.Accept("lbound")) {
      ThrowSyntaxErrorIf(std::exchange(lower_bound, options.TakeArgument()).has_value());
    } else if (options.Accept("ubound")) {
      ThrowSyntaxErrorIf(std::exchange(upper_bound, options.TakeArgument()).has_value());
    } else if (options.Accept("saturate")) {
      ThrowSyntaxErrorIf(std::exchange(saturate, true));
    } else if (options.Accept("enx")) {
      ThrowSyntaxErrorIf(std::exchange(keep_existing_ttl, true));
    } else {
      ThrowSyntaxErrorIf(changes_ttl() || !expiry.Accept(options));
    }
  }
};

template <typename Traits>
void IncrementWithinBounds(Call& call, const IncrexOptions& options,
                           typename Traits::Number amount) {
  using Number = typename Traits::Number;
  const auto overflows = [](Number number) {
    return number < Traits::kLowest || number > Traits::kHighest;
  };
  const Number lower =
      options.lower_bound ? Traits::Parse(*options.lower_bound, "LBOUND") : Traits::kLowest;
  const Number upper =
      options.upper_bound ? Traits::Parse(*options.upper_bound, "UBOUND") : Traits::kHighest;
  if (lower > upper) throw CommandError{"ERR LBOUND can't be greater than UBOUND"};
  if (options.keep_existing_ttl && !options.expiry.has_time()) {
    throw CommandError{"ERR ENX flag requires an expiration"};
  }
  const Deadline deadline = options.expiry.ComputeDeadline(call);

  const Key key = call.GetKey(1);
  const std::optional<Entry> entry = call.Peek(key);
  const Number old_value = Traits::Parse(ReadNumberText(call, key, entry), "value");
  if (overflows(old_value)) throw CommandError{"ERR value cannot be Infinity"};
  Number sum = std::clamp(old_value + amount, lower, upper);
  if (sum != old_value + amount && !options.saturate) {
    sum = old_value;
  } else {
    if (overflows(sum) || overflows(sum - old_value))
      throw CommandError{"ERR applied increment would overflow"};
    const bool keep_ttl = options.keep_existing_ttl ? entry && entry->header.deadline != kNoDeadline
                                                    : !options.changes_ttl();
    if (!keep_ttl && HasPassed(deadline, call.store().now_ms())) {
      call.store().Delete(key);
    } else {
      call.Write(key, Traits::ToString(sum), {.keep_ttl = keep_ttl, .deadline = deadline});
    }
  }
  call.reply.BeginArray(2);
  Traits::WriteReply(call.reply, sum);
  Traits::WriteReply(call.reply, sum - old_value);
}

void HandleIncrex(Call& call) {
  const IncrexOptions options{OptionParser(call.args.subspan(2))};
  options.float_amount
      ? IncrementWithinBounds<FloatTraits>(call, options, *options.float_amount)
      : IncrementWithinBounds<IntegerTraits>(call, options, options.integer_amount.value_or(1));
}

// A sum has at most one more digit than its longer operand, and the amount may gain a sign.
ValueSize PredictIntegerSize(Arguments args, ValueSize old_size) {
  const std::size_t amount_size = args.size() > 2 ? args[2].size() + 1 : 1;
  return std::min(std::max(old_size.value_or(0), amount_size) + 1,
                  sizeof "-9223372036854775808" - 1);
}

// An upper bound for results below 1e45.
ValueSize PredictFloatSize(Arguments /*args*/, ValueSize old_size) {
  return std::clamp<std::size_t>(old_size.value_or(0), 64, kMaxNumberBytes);
}

using enum Permission;
constexpr auto kCounterCommands = std::to_array<Command>({
    {"decr", 2, kWrite, HandleDecr, kOneKey, kAllocatesMemory, PredictIntegerSize},
    {"decrby", 3, kWrite, HandleDecrby, kOneKey, kAllocatesMemory, PredictIntegerSize},
    {"incr", 2, kWrite, HandleIncr, kOneKey, kAllocatesMemory, PredictIntegerSize},
    {"incrby", 3, kWrite, HandleIncrby, kOneKey, kAllocatesMemory, PredictIntegerSize},
    {"incrbyfloat", 3, kWrite, HandleIncrbyfloat, kOneKey, kAllocatesMemory, PredictFloatSize},
    {"increx", -2, kWrite, HandleIncrex, kOneKey, kAllocatesMemory, PredictFloatSize},
});

}  // namespace

CommandGroup GetCounterCommands() { return kCounterCommands; }

}  // namespace larder::resp
