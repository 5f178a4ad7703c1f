#include "daemon/config/syntax.h"

#include <algorithm>

#include "daemon/config/error.h"
#include "proto/base/parsing.h"
#include "proto/text/format.h"

namespace larder {
namespace {

// Web pages and word processors put this where a space was typed.
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

bool IsControl(char c) { return static_cast<unsigned char>(c) < ' '; }

class LineParser {
 public:
  LineParser(std::string_view line, std::string source_location)
      : remaining_(line), source_location_(std::move(source_location)) {}

  // Skips whitespace, and returns whether anything but a comment follows.
  bool HasMore() {
    while (GetWhitespaceSize() > 0) remaining_.remove_prefix(GetWhitespaceSize());
    return !remaining_.empty() && remaining_.front() != '#';
  }

  // `text` is the file that holds this line.
  Directive ConsumeDirective(std::string_view text) {
    Directive directive{.assignment = {.name = ToLowerCase(ConsumeToken("=:")),
                                       .source_location = source_location_}};
    // A colon further from the name belongs to the value, as in "::1".
    if (!ConsumePrefix(":") && !ConsumePrefix("=") && HasMore() && ConsumePrefix("=") &&
        !remaining_.empty() && GetWhitespaceSize() == 0) {
      // To Redis it is the value's first character, as it may be in a password.
      throw ConfigError(source_location_, "no space follows =; add one, or quote the value");
    }
    if (!HasMore()) {
      throw ConfigError(source_location_,
                        QuoteExcerpt(directive.assignment.name) +
                            " has no value; write it on the same line, in quotes if it "
                            "starts with #");
    }
    directive.value_begin = remaining_.begin() - text.begin();
    for (std::string_view separator; HasMore(); separator = " ") {
      directive.assignment.value.append(separator).append(ConsumeToken(""));
      directive.value_end = remaining_.begin() - text.begin();
    }
    return directive;
  }

  std::vector<std::string> ConsumeTokens() {
    std::vector<std::string> tokens;
    while (HasMore()) tokens.push_back(ConsumeToken(""));
    return tokens;
  }

 private:
  std::size_t GetWhitespaceSize() const {
    if (remaining_.starts_with(kNoBreakSpace)) return kNoBreakSpace.size();
    return remaining_.starts_with(' ') || remaining_.starts_with('\t') ? 1 : 0;
  }

  bool ConsumePrefix(std::string_view prefix) {
    if (!remaining_.starts_with(prefix)) return false;
    remaining_.remove_prefix(prefix.size());
    return true;
  }

  // A token ends at whitespace or at one of `separators`.
  std::string ConsumeToken(std::string_view separators) {
    const auto at_token_end = [&] {
      return remaining_.empty() || GetWhitespaceSize() > 0 ||
             separators.contains(remaining_.front());
    };
    std::string token;
    if (remaining_.starts_with('"') || remaining_.starts_with('\'')) {
      const char quote = remaining_.front();
      const std::optional<std::string> quoted = ConsumeQuoted(remaining_);
      if (!quoted) {
        throw ConfigError(source_location_,
                          FormatText("a quote is unterminated; add the closing {}", quote));
      }
      token = *quoted;
      if (!at_token_end() && !remaining_.starts_with('#')) {
        // The message omits the text, which may be part of a password.
        throw ConfigError(source_location_, "text follows a closing quote; move it inside");
      }
    } else {
      while (!at_token_end()) token += ConsumeByte(remaining_);
    }
    return token;
  }

  std::string_view remaining_;
  std::string source_location_;
};

// The inverse of LineParser::ConsumeToken.
std::string QuoteValue(std::string_view value) {
  if (!value.empty() && value.find_first_of(" \"'#=") == std::string_view::npos &&
      !value.contains(kNoBreakSpace) && std::ranges::none_of(value, IsControl)) {
    return std::string(value);
  }
  std::string quoted = "\"";
  for (const char byte : value) {
    if (byte == '"' || byte == '\\') quoted += '\\';
    quoted += IsControl(byte) ? FormatText("\\x{:02x}", int{byte}) : std::string(1, byte);
  }
  return quoted + '"';
}

}  // namespace

std::vector<Directive> ParseDirectives(std::string_view text, std::string_view file_name) {
  if (text.contains('\0')) {
    throw ConfigError(file_name, "the file is UTF-16 or binary; save it as UTF-8 text");
  }
  std::vector<Directive> directives;
  std::string_view rest = text;
  for (int line_number = 1; !rest.empty(); ++line_number) {
    // Concatenated files have byte-order marks on later lines too.
    while (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    LineParser parser(line, FormatText("{}:{}", file_name, line_number));
    if (parser.HasMore()) directives.push_back(parser.ConsumeDirective(text));
    rest.remove_prefix(line.size());
    if (!rest.empty()) rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
  }
  return directives;
}

std::string RewriteDirectives(std::string text, std::string_view file_name,
                              const std::vector<Assignment>& changes) {
  const std::string newline = text.contains("\r\n") ? "\r\n" : "\n";
  for (const Assignment& change : changes) {
    const std::vector<Directive> directives = ParseDirectives(text, file_name);
    const auto last =
        std::find_if(directives.rbegin(), directives.rend(), [&](const auto& directive) {
          return directive.assignment.name == change.name || directive.assignment.name == kInclude;
        });
    std::string value = QuoteValue(change.value);
    if (last == directives.rend() || last->assignment.name == kInclude) {
      if (!text.empty() && !text.ends_with('\n')) text += newline;
      text += FormatText("{} {}{}", change.name, value, newline);
    } else {
      // A comment may directly follow a closing quote, but not an unquoted token.
      if (text[last->value_end] == '#') value += ' ';
      text.replace(last->value_begin, last->value_end - last->value_begin, value);
    }
  }
  return text;
}

std::vector<std::string> SplitArguments(std::string_view line) {
  return LineParser(line, "").ConsumeTokens();
}

std::string ToLowerCase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

}  // namespace larder
