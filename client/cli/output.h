// Results on standard output, as text or as JSON. A failed write throws.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "client/cli/command.h"

namespace larder::cli {

// A named value that can be formatted as JSON or as text.
struct Field {
  static Field MakeBoolean(std::string name, bool value) { return {std::move(name), value}; }
  static Field MakeCount(std::string name, std::optional<std::uint64_t> value) {
    return value ? Field{std::move(name), *value} : Field{std::move(name)};
  }
  static Field MakeReal(std::string name, double value) { return {std::move(name), value}; }
  static Field MakeSize(std::string name, std::uint64_t bytes) {
    return {.name = std::move(name), .value = bytes, .is_size = true};
  }
  // In JSON, `name` has the suffix "_ms".
  static Field MakeDuration(std::string name, std::optional<std::chrono::milliseconds> value) {
    return {std::move(name), value};
  }
  // Borrows `bytes`. In JSON, non-UTF-8 bytes are encoded, and `name` has the suffix "_base64".
  static Field MakeBytes(std::string name, std::string_view bytes) {
    return {std::move(name), bytes};
  }

  std::string name;
  std::variant<std::monostate, bool, std::int64_t, std::uint64_t, double, std::string_view,
               std::optional<std::chrono::milliseconds>>
      value;
  bool is_size = false;
};

using Record = std::vector<Field>;

std::string ToText(const Field& field);
// Returns one line of ASCII, without a newline.
std::string ToJson(const Record& record);

void Print(std::string_view bytes);
// Prints one line to standard error, and ignores a failed write.
void PrintWarning(const std::string& message);
void FlushOutput();
bool IsOutputTerminal();

class Output {
 public:
  explicit Output(bool json) : json_(json) {}

  // Prints one name and value per line, or one JSON object.
  void PrintRecord(const Record& record) const;
  // Prints columns with a header, or a JSON array. All `rows` must have the same fields.
  void PrintTable(const std::vector<Record>& rows) const;
  // Prints `line`, or `record` as a JSON object.
  void PrintResult(std::string_view line, const Record& record) const;
  void PrintResult(const Field& field) const { PrintResult(ToText(field), {field}); }

  // Calls ReportUnmetCondition, and warns if `key` looks like a glob pattern.
  ExitCode ReportMiss(std::string_view key, std::string_view reason = "no such key") const;
  // Returns kMiss. Prints null in JSON mode, or else `reason` if the output is a terminal.
  ExitCode ReportUnmetCondition(std::string_view key, std::string_view reason) const;

 private:
  bool json_;
};

}  // namespace larder::cli
