#include "daemon/replay/trace.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>

#include "daemon/config/error.h"
#include "daemon/config/size.h"
#include "daemon/config/syntax.h"
#include "daemon/replay/monitor.h"
#include "proto/base/limits.h"
#include "proto/text/format.h"

namespace larder::replay {
namespace {

using Cells = std::vector<std::string>;

constexpr std::string_view kWhitespace = " \t";
constexpr std::string_view kSeparators = ",;\t|";
// In order of preference.
constexpr std::array<std::string_view, 5> kKeyNames = {"key", "cachekey", "objid", "objectid",
                                                       "id"};
constexpr std::array<std::string_view, 7> kSizeNames = {
    "size", "valuesize", "objsize", "objectsize", "sizebytes", "valuebytes", "bytes"};
// A title may precede the header.
constexpr std::size_t kMaxHeaderSearchLines = 10;
constexpr std::size_t kMaxRequests = 2'000'000'000;

std::string_view Trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kWhitespace), text.size()));
  return text.substr(0, text.find_last_not_of(kWhitespace) + 1);
}

// Splits as RFC 4180 does, and trims unquoted cells. Returns false if a quote is unterminated.
bool SplitCsvRow(std::string_view row, char separator, Cells& cells) {
  cells.clear();
  for (std::size_t position = 0; position <= row.size(); ++position) {
    std::string& cell = cells.emplace_back();
    std::size_t quote = row.find_first_not_of(' ', position);
    // Each iteration consumes one quoted span. Adjacent spans encode a doubled quote.
    for (bool first = true; quote < row.size() && row[quote] == '"'; first = false) {
      const std::size_t close = row.find('"', quote + 1);
      if (close == std::string_view::npos) return false;
      cell.append(first ? "" : "\"").append(row.substr(quote + 1, close - quote - 1));
      position = quote = close + 1;
    }
    const std::size_t end = std::min(row.find(separator, position), row.size());
    cell.append(Trim(row.substr(position, end - position)));
    position = end;
  }
  return true;
}

// Makes "Value size" and "value_size" compare equal.
std::string NormalizeColumnName(std::string_view name) {
  std::string normalized = ToLowerCase(name);
  std::erase_if(normalized, [](char c) { return std::string_view(" _-()\xC2\xA0").contains(c); });
  return normalized;
}

std::optional<std::size_t> FindColumn(const Cells& header, std::string_view explicit_name,
                                      std::span<const std::string_view> default_names) {
  for (const std::string_view name :
       explicit_name.empty() ? default_names : std::span(&explicit_name, 1)) {
    const auto found = std::ranges::find(header, NormalizeColumnName(name), NormalizeColumnName);
    if (found != header.end()) return found - header.begin();
  }
  return std::nullopt;
}

bool IsCommentOrBlank(std::string_view line) {
  line = Trim(line);
  return line.empty() || line == "#" || line.starts_with("# ") || line.starts_with("```");
}

class TraceParser {
 public:
  TraceParser(LineReader& reader, const TraceFormat& format) : reader_(reader), format_(format) {}

  Trace Run() {
    DetectFormat();
    for (std::string line; reader_.ReadLine(line);) {
      line_number_ = reader_.line_number();
      if (IsCommentOrBlank(line)) continue;
      if (is_monitor_) {
        ReadMonitorLine(line);
      } else {
        csv_ ? ReadRow(line) : ReadLine(line);
      }
    }
    if (trace_.requests.empty()) {
      reader_.ThrowParseError(
          reader_.line_number(),
          is_monitor_ ? "the MONITOR output has no read, such as GET; capture for longer"
                      : "the trace ends without a request; give one key a line");
    }
    if (csv_ && trace_.requests.back().key_index + 1 == trace_.keys.size() &&
        ToLowerCase(trace_.keys.back()) == "total") {
      ThrowParseError("the last row looks like a sum, not a request; delete it");
    }
    is_monitor_ ? FinishMonitorTrace() : CheckKeyField();
    return std::move(trace_);
  }

 private:
  struct CsvLayout {
    char separator;
    Cells header;
    std::size_t key_column;
    std::optional<std::size_t> size_column;
    std::uint64_t header_line_number;
  };

  // Reads the first lines, which determine the format.
  void DetectFormat() {
    if (format_.kind == TraceFormat::Kind::kMonitor) return StartMonitorTrace();
    std::vector<std::pair<std::uint64_t, std::string>> head;
    for (std::string line; head.size() < kMaxHeaderSearchLines && reader_.ReadLine(line);) {
      line_number_ = reader_.line_number();
      if (IsCommentOrBlank(line)) continue;
      if (format_.kind == TraceFormat::Kind::kAuto && !ExpectsCsv() && IsMonitorLine(Trim(line))) {
        StartMonitorTrace();
        return ReadMonitorLine(line);
      }
      if (format_.kind != TraceFormat::Kind::kLines) csv_ = ReadHeader(line, head.empty());
      if (csv_) return;
      head.emplace_back(line_number_, line);
    }
    if (head.empty()) return;
    line_number_ = head.front().first;
    CheckIsNotCsv(head.front().second);
    if (IsKeySizeHeader(head.front().second)) head.erase(head.begin());
    for (const auto& [number, text] : head) {
      line_number_ = number;
      ReadLine(text);
    }
  }

  // A row number or a timestamp in the key's position would give a plausible but wrong report.
  void CheckKeyField() {
    const bool are_keys_unique =
        trace_.keys.size() > 1 && trace_.keys.size() == trace_.requests.size();
    if (const Cells candidates = ListAlternativesToIdColumn(); !candidates.empty()) {
      const std::string remedy =
          FormatText("give --key-column NAME to choose from {}, {}",
                     QuoteExcerpt(csv_->header[csv_->key_column]), JoinStrings(candidates, ", "));
      if (are_keys_unique) {
        reader_.ThrowParseError(
            csv_->header_line_number,
            "no column is named key, and id is unique in every row, like a row number; " + remedy);
      }
      trace_.warnings.push_back("no column is named key, so id is used as the key; " + remedy);
    } else if (are_keys_unique) {
      trace_.warnings.push_back(FormatText(
          "no key occurs twice, so every request misses; check that {} is a key, and not a row "
          "number or a timestamp",
          QuoteExcerpt(trace_.keys.back())));
    }
  }

  // If the key column defaulted to `id`, the quoted names of the other columns that could be it.
  Cells ListAlternativesToIdColumn() const {
    Cells names;
    if (!csv_ || !format_.key_column.empty() ||
        NormalizeColumnName(csv_->header[csv_->key_column]) != "id") {
      return names;
    }
    for (std::size_t index = 0; index < csv_->header.size(); ++index) {
      if (index == csv_->key_column || index == csv_->size_column || csv_->header[index].empty())
        continue;
      names.push_back(QuoteExcerpt(csv_->header[index]));
    }
    return names;
  }

  void StartMonitorTrace() {
    is_monitor_ = true;
    reader_.set_max_line_bytes(kMaxMonitorLineBytes);
  }

  // A write is not a request: the replay itself writes after a miss, so the application's SET after
  // its own miss would count as a hit.
  void ReadMonitorLine(std::string_view line) {
    line = Trim(line);
    if (line == "OK" || line == "+OK") return;  // The reply to MONITOR itself.
    std::expected<MonitorCommand, std::string> command = ParseMonitorLine(line);
    if (!command) ThrowParseError(command.error());
    for (const std::string& key : command->read_keys) AddRequest(key, "", "");
    for (const auto& [key, value_size] : command->value_sizes) written_sizes_[key] = value_size;
    if (command->read_keys.empty()) ++skipped_command_counts_[command->name];
  }

  // The SET that reveals a key's size comes after the GET that missed it.
  void FinishMonitorTrace() {
    std::vector<std::uint32_t> value_sizes;
    std::size_t unsized_key_count = 0;
    for (const std::string& key : trace_.keys) {
      const auto written = written_sizes_.find(key);
      if (written == written_sizes_.end()) ++unsized_key_count;
      value_sizes.push_back(written == written_sizes_.end() ? format_.value_size : written->second);
    }
    for (Request& request : trace_.requests) request.value_size = value_sizes[request.key_index];
    trace_.has_sizes = unsized_key_count < trace_.keys.size();
    if (trace_.has_sizes && unsized_key_count != 0) {
      trace_.warnings.push_back(
          FormatText("{} of {} keys are never written in the capture, so they get --value-size {}",
                     unsized_key_count, trace_.keys.size(), format_.value_size));
    }
    if (skipped_command_counts_.empty()) return;
    std::vector<std::string> counts;
    counts.reserve(skipped_command_counts_.size());
    for (const auto& [name, count] : skipped_command_counts_) {
      counts.push_back(FormatText("{} {}", count, name));
    }
    trace_.warnings.push_back("only reads count as requests; not replayed: " +
                              JoinStrings(counts, ", "));
  }

  [[noreturn]] void ThrowParseError(std::string_view message) const {
    reader_.ThrowParseError(line_number_, message);
  }

  bool ExpectsCsv() const {
    return format_.kind == TraceFormat::Kind::kCsv || !format_.key_column.empty() ||
           !format_.size_column.empty();
  }

  std::optional<CsvLayout> ReadHeader(std::string_view line, bool is_first) {
    std::optional<CsvLayout> best;
    for (const char separator : kSeparators) {
      if (!SplitCsvRow(line, separator, cells_) || (best && cells_.size() <= best->header.size()))
        continue;
      // After the first line, a single cell "key" may be a key and not a header.
      if (cells_.size() == 1 && !is_first && !ExpectsCsv()) continue;
      if (const auto key = FindColumn(cells_, format_.key_column, kKeyNames)) {
        best = CsvLayout{separator, cells_, *key,
                         FindColumn(cells_, format_.size_column, kSizeNames), line_number_};
      }
    }
    if (best &&
        std::ranges::count(best->header, NormalizeColumnName(best->header[best->key_column]),
                           NormalizeColumnName) > 1) {
      ThrowParseError(FormatText("several columns are named {}; rename all but the key column",
                                 QuoteExcerpt(best->header[best->key_column])));
    }
    if (best && !best->size_column && !format_.size_column.empty()) {
      ThrowParseError(FormatText("no column is named {} in {}; correct --size-column",
                                 QuoteExcerpt(format_.size_column), QuoteExcerpt(line)));
    }
    return best;
  }

  void CheckIsNotCsv(std::string_view line) const {
    const bool has_size_column =
        format_.kind == TraceFormat::Kind::kAuto && FindColumn({std::string(line)}, {}, kSizeNames);
    if (ExpectsCsv() || has_size_column) {
      ThrowParseError(
          FormatText("no column is named {} in {}; add a header, or give --key-column NAME",
                     QuoteExcerpt(format_.key_column.empty() ? "key" : format_.key_column),
                     QuoteExcerpt(line)));
    }
    if (format_.kind == TraceFormat::Kind::kAuto &&
        line.find_first_of(",;") != std::string_view::npos) {
      ThrowParseError(
          FormatText("{} looks like CSV, but no column is named key; add a header, give "
                     "--key-column NAME, or give --format lines if this is a key",
                     QuoteExcerpt(line)));
    }
  }

  static bool IsKeySizeHeader(std::string_view line) {
    return NormalizeColumnName(line) == "keysize";
  }

  void ReadLine(std::string_view line) {
    line = Trim(line);
    const std::size_t key_end = std::min(line.find_first_of(kWhitespace), line.size());
    AddRequest(line.substr(0, key_end), Trim(line.substr(key_end)),
               "a line is KEY or KEY SIZE, and keys with spaces need CSV");
  }

  void ReadRow(std::string& row) {
    // A quoted cell may span lines.
    for (std::string next_line; !SplitCsvRow(row, csv_->separator, cells_);
         row.append("\n").append(next_line)) {
      if (row.size() > kMaxKeyBytes || !reader_.ReadLine(next_line))
        ThrowParseError("a quote is never closed; close it");
    }
    if (std::ranges::all_of(cells_, &std::string::empty) || cells_ == csv_->header) return;
    const std::size_t columns = csv_->header.size();
    while (cells_.size() > columns && cells_.back().empty()) cells_.pop_back();
    if (cells_.size() > columns || cells_.size() <= csv_->key_column) {
      ThrowParseError(
          FormatText("it has {} cells, but the header has {}; quote any cell that holds {}",
                     cells_.size(), columns, QuoteExcerpt({&csv_->separator, 1})));
    }
    cells_.resize(columns);
    if (cells_[csv_->key_column].empty())
      ThrowParseError("its key is empty; fill it in, or delete the line");
    AddRequest(cells_[csv_->key_column],
               csv_->size_column ? std::string_view(cells_[*csv_->size_column]) : "",
               "write bytes as plain digits, such as 1024");
  }

  std::uint32_t ParseValueSize(std::string_view text, std::string_view remedy) const {
    std::string_view integer_text = text;
    // Strip a spreadsheet's zero decimals. Three zeroes could be a thousands group.
    for (const std::string_view zeroes : {".0", ".00", ",0", ",00"}) {
      if (text.ends_with(zeroes)) integer_text.remove_suffix(zeroes.size());
    }
    const std::optional<std::uint64_t> size = ParseSize(integer_text);
    if (!size) ThrowParseError(FormatText("{} is not a size; {}", QuoteExcerpt(text), remedy));
    if (*size > kMaxValueBytes) {
      ThrowParseError(FormatText("the size {} is over the limit of 512 MiB; delete the line",
                                 QuoteExcerpt(text)));
    }
    return static_cast<std::uint32_t>(*size);
  }

  void AddRequest(std::string_view key, std::string_view size, std::string_view remedy) {
    if (key.size() > kMaxKeyBytes)
      ThrowParseError("its key is over the limit of 65,535 bytes; shorten it");
    if (trace_.requests.size() == kMaxRequests)
      ThrowParseError("the trace is too long; truncate it here");
    auto latest = latest_requests_.find(key);
    if (latest == latest_requests_.end()) {
      const auto number = static_cast<std::uint32_t>(trace_.keys.size());
      latest = latest_requests_
                   .emplace(trace_.keys.emplace_back(key), Request{number, format_.value_size})
                   .first;
    }
    if (!size.empty()) {
      latest->second.value_size = ParseValueSize(size, remedy);
      trace_.has_sizes = true;
    }
    trace_.requests.push_back(latest->second);
  }

  LineReader& reader_;
  const TraceFormat& format_;
  std::uint64_t line_number_ = 0;  // Of the line being parsed.
  std::optional<CsvLayout> csv_;
  Cells cells_;
  bool is_monitor_ = false;
  std::unordered_map<std::string, std::uint32_t> written_sizes_;
  std::map<std::string, std::uint64_t> skipped_command_counts_;
  Trace trace_;
  std::unordered_map<std::string_view, Request> latest_requests_;
};

}  // namespace

Trace ReadTrace(LineReader& reader, const TraceFormat& format) {
  return TraceParser(reader, format).Run();
}

}  // namespace larder::replay
