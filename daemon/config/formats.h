// The value formats of settings. A `field` is a pointer to a member of Settings, or a
// generic function from Settings to one of its nested members.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "daemon/config/settings.h"
#include "daemon/config/size.h"
#include "proto/base/parsing.h"
#include "proto/text/display.h"
#include "proto/text/duration.h"
#include "proto/text/format.h"

namespace larder {

// `parse` maps text to an optional value, and `print` a value to text.
Setting::Format MakeFormat(auto field, std::string_view placeholder, std::string_view choices,
                           const auto& parse, const auto& print) {
  return {.placeholder = std::string(placeholder),
          .choices = std::string(choices),
          .parse =
              [=](std::string_view text, Settings& settings) {
                const auto value = parse(text);
                if (value) std::invoke(field, settings) = *value;
                return value.has_value();
              },
          .print = [=](const Settings& settings) { return print(std::invoke(field, settings)); }};
}

Setting::Format MakeNumberFormat(auto field, std::uint64_t min, std::uint64_t max) {
  using Number = std::remove_cvref_t<std::invoke_result_t<decltype(field), Settings&>>;
  const auto parse = [=](std::string_view text) -> std::optional<Number> {
    const std::optional<Number> number = ParseNumber<Number>(text);
    return number && *number >= min && *number <= max ? number : std::nullopt;
  };
  Setting::Format format =
      MakeFormat(field, "NUMBER", FormatText("an integer from {} to {}", min, max), parse,
                 [](Number number) { return std::to_string(number); });
  format.range = {min, max};
  return format;
}

// Accepts 0 as well as sizes from `min`.
Setting::Format MakeSizeFormat(auto field, std::uint64_t min) {
  const auto parse = [=](std::string_view text) {
    const std::optional<std::uint64_t> size = ParseSize(text);
    return size && (*size == 0 || *size >= min) ? size : std::nullopt;
  };
  return MakeFormat(
      field, "SIZE",
      FormatText("0 or a size of at least {}, such as 100mb, 1.5gb or 512MiB", FormatSize(min)),
      parse, [](std::uint64_t size) { return std::to_string(size); });
}

Setting::Format MakeDurationFormat(auto field, std::chrono::milliseconds min,
                                   std::chrono::milliseconds max) {
  const auto parse = [=](std::string_view text) -> std::optional<std::chrono::milliseconds> {
    const std::chrono::duration<double, std::milli> duration(ParseMilliseconds(text).value_or(0));
    if (duration.count() > 0 && duration >= min && duration <= max) {
      return std::chrono::round<std::chrono::milliseconds>(duration);
    }
    return std::nullopt;
  };
  return MakeFormat(field, "DURATION",
                    FormatText("a duration from {} to {}, such as 1500ms or 2s",
                               FormatDuration(min), FormatDuration(max)),
                    parse, [](std::chrono::milliseconds value) { return FormatDuration(value); });
}

// Names are in lower case, and every value of the field has one.
template <typename Value>
using Choices = std::vector<std::pair<std::string_view, Value>>;

template <typename Value>
Setting::Format MakeChoiceFormat(auto field, std::string_view placeholder,
                                 const Choices<Value>& choices) {
  using Choice = typename Choices<Value>::value_type;
  const std::vector<std::string_view> names(std::from_range, std::views::keys(choices));
  const auto parse = [=](std::string_view text) {
    const auto found = std::ranges::find(choices, ToLowerCase(text), &Choice::first);
    return found == choices.end() ? std::nullopt : std::optional(found->second);
  };
  const auto print = [=](const Value& value) {
    return std::string(std::ranges::find(choices, value, &Choice::second)->first);
  };
  Setting::Format format = MakeFormat(
      field, placeholder, FormatText("one of {}", JoinStrings(names, ", ")), parse, print);
  format.names = names;
  return format;
}

Setting::Format MakeTextFormat(auto field, std::string_view placeholder, std::string_view choices,
                               bool (*is_valid)(const std::string&)) {
  const auto parse = [=](std::string_view text) {
    std::string value(text);
    return is_valid(value) ? std::optional(std::move(value)) : std::nullopt;
  };
  return MakeFormat(field, placeholder, choices, parse, std::identity());
}

}  // namespace larder
