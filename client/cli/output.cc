#include "client/cli/output.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "client/cli/text.h"
#include "client/cli/wildcards.h"
#include "proto/base/unique_fd.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder::cli {
namespace {

using Json = nlohmann::ordered_json;
using OptionalDuration = std::optional<std::chrono::milliseconds>;

struct TextVisitor {
  std::string operator()(std::monostate /*absent*/) const { return "none"; }
  std::string operator()(bool value) const { return value ? "yes" : "no"; }
  std::string operator()(std::int64_t value) const { return std::to_string(value); }
  std::string operator()(std::uint64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return FormatText("{:.3f}", value); }
  std::string operator()(std::string_view bytes) const { return Escape(bytes); }
  std::string operator()(OptionalDuration value) const {
    return value ? FormatDuration(*value) : "none";
  }
};

bool IsUtf8(std::string_view bytes) {
  try {
    return !Json(bytes).dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

struct JsonVisitor {
  void operator()(std::monostate /*absent*/) const { object[name] = nullptr; }
  void operator()(std::string_view bytes) const {
    if (IsUtf8(bytes)) {
      object[name] = bytes;
    } else {
      object[name + "_base64"] = absl::Base64Escape({bytes.data(), bytes.size()});
    }
  }
  void operator()(OptionalDuration value) const {
    object[name + "_ms"] = value ? Json(value->count()) : Json();
  }
  void operator()(auto scalar) const { object[name] = scalar; }

  Json& object;
  const std::string& name;
};

void PrintAligned(const std::vector<std::vector<std::string>>& lines) {
  std::vector<std::size_t> widths;
  for (const auto& cells : lines) {
    widths.resize(cells.size());
    for (std::size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  for (const auto& cells : lines) {
    for (std::size_t i = 0; i + 1 < cells.size(); ++i) {
      Print(FormatText("{:{}}  ", cells[i], widths[i]));
    }
    Print(cells.back() + "\n");
  }
}

}  // namespace

std::string ToText(const Field& field) {
  if (field.is_size) return FormatSize(std::get<std::uint64_t>(field.value));
  return std::visit(TextVisitor(), field.value);
}

std::string ToJson(const Record& record) {
  Json object = Json::object();
  for (const Field& field : record) std::visit(JsonVisitor{object, field.name}, field.value);
  return object.dump(/*indent=*/-1, /*indent_char=*/' ', /*ensure_ascii=*/true);
}

void Print(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size()) {
    ThrowErrno("cannot write the output");
  }
}

void PrintWarning(const std::string& message) {
  std::fprintf(stderr, "larder: %s\n", message.c_str());
}

void FlushOutput() {
  if (std::fflush(stdout) != 0) ThrowErrno("cannot write the output");
}

bool IsOutputTerminal() {
  static const bool is_terminal = ::isatty(STDOUT_FILENO) == 1;
  return is_terminal;
}

void Output::PrintRecord(const Record& record) const {
  if (json_) return Print(ToJson(record) + "\n");
  std::vector<std::vector<std::string>> lines;
  for (const Field& field : record) lines.push_back({field.name, ToText(field)});
  PrintAligned(lines);
}

void Output::PrintTable(const std::vector<Record>& rows) const {
  if (json_) {
    std::vector<std::string> objects(rows.size());
    std::ranges::transform(rows, objects.begin(), ToJson);
    return Print(FormatText("[{}]\n", JoinStrings(objects, ",\n ")));
  }
  if (rows.empty()) return;
  std::vector<std::vector<std::string>> lines(1);
  for (const Field& field : rows.front()) lines[0].push_back(absl::AsciiStrToUpper(field.name));
  for (const Record& row : rows) {
    std::ranges::transform(row, lines.emplace_back(row.size()).begin(), ToText);
  }
  PrintAligned(lines);
}

void Output::PrintResult(std::string_view line, const Record& record) const {
  Print(json_ ? ToJson(record) : line);
  Print("\n");
}

ExitCode Output::ReportMiss(std::string_view key, std::string_view reason) const {
  DiagnoseMissingKey(key);
  return ReportUnmetCondition(key, reason);
}

ExitCode Output::ReportUnmetCondition(std::string_view key, std::string_view reason) const {
  if (json_) {
    Print("null\n");
  } else if (IsOutputTerminal()) {
    PrintWarning(FormatText("{}: {}", Escape(key), reason));
  }
  return ExitCode::kMiss;
}

}  // namespace larder::cli
