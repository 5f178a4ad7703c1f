#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <map>
#include <print>
#include <sstream>

#include "client/cli/commands/commands.h"
#include "client/cli/redis_connection.h"
#include "client/cli/wildcards.h"
#include "proto/base/limits.h"
#include "proto/text/progress_bar.h"

namespace larder::cli {
namespace {

using resp::Type;
using resp::Value;
using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

constexpr milliseconds kMinSourceTimeout = std::chrono::seconds(10);
constexpr const char* kKeysPerScan = "512";
// Bounds the memory in which the source buffers the replies to a pipeline.
constexpr std::int64_t kBytesPerPipeline = 8 * kMiB;

struct ImportOptions {
  std::string url;
  std::optional<std::string> pattern;
  bool keep_existing = false;
  net::TlsFiles tls;
};

class Importer {
 public:
  Importer(RedisConnection& source, Client& cache, const ImportOptions& options)
      : source_(source), cache_(cache), options_(options) {}

  void Run() {
    const std::int64_t total = source_.SendRequest({"DBSIZE"}).number;
    // If the source supports NO-TOUCH, reads do not change its eviction history.
    source_.QueueRequest({"CLIENT", "NO-TOUCH", "ON"});
    source_.ReceiveReply();
    ProgressBar bar;
    UpdateProgress(bar, total);
    std::string cursor = "0";
    do {
      const Value page = source_.SendRequest(
          {"SCAN", cursor, "MATCH", options_.pattern.value_or("*"), "COUNT", kKeysPerScan});
      if (page.elements.size() != 2) throw std::runtime_error("the source's SCAN reply is invalid");
      cursor = page.elements[0].text;
      ImportPage(page.elements[1].elements);
      UpdateProgress(bar, total);
    } while (cursor != "0");
  }

  std::uint64_t imported() const { return imported_; }
  std::uint64_t matched() const { return imported_ + skipped_total_; }

  ExitCode PrintSummary(const Output& output) const {
    std::string text =
        FormatText("Imported {} ({}).", FormatKeyCount(imported_), FormatSize(bytes_));
    Record record = {Field::MakeCount("imported_keys", imported_),
                     Field::MakeSize("imported_bytes", bytes_),
                     Field::MakeCount("skipped_keys", skipped_total_)};
    if (skipped_total_ != 0) text += FormatText(" Skipped {}:", skipped_total_);
    for (const auto& [name, skip] : skipped_) {
      text += FormatText("\n{:>10}  {}", skip.count, skip.reason);
      record.push_back(Field::MakeCount("skipped_" + name, skip.count));
    }
    output.PrintResult(text, record);
    return incomplete_ ? ExitCode::kMiss : ExitCode::kSuccess;
  }

 private:
  struct Item {
    std::string_view key;
    std::int64_t size = 0;
    std::optional<Write> history;
  };
  struct SkipCounter {
    std::string reason;
    std::uint64_t count = 0;
  };

  void UpdateProgress(ProgressBar& bar, std::uint64_t total) const {
    const std::uint64_t completed = matched();
    bar.Update("Importing", completed, total,
               FormatText("{} of {} keys", completed, std::max(total, completed)));
  }

  void RecordSkip(const std::string& name, const std::string& reason) {
    ++skipped_.try_emplace(name, SkipCounter{reason}).first->second.count;
    ++skipped_total_;
  }
  void RecordMissingKey() { RecordSkip("gone", "expired or deleted during the import"); }
  // Skips a string key that should have been imported, which makes the exit status 1.
  void RecordFailure(const std::string& name, const std::string& reason) {
    RecordSkip(name, EscapeIfUnprintable(reason));
    incomplete_ = true;
  }
  void RecordReadFailure(const Value& error) {
    RecordFailure("unreadable", "rejected by the source: " + error.text);
  }

  // Runs before the values are read, because a read may change a key's access history.
  std::vector<Item> FetchMetadata(const std::vector<Value>& keys) {
    const bool requested_frequency = source_uses_lfu_;
    for (const Value& key : keys) {
      source_.QueueRequest({"TYPE", key.text});
      source_.QueueRequest({"OBJECT", requested_frequency ? "FREQ" : "IDLETIME", key.text});
    }
    std::vector<std::pair<Value, Value>> replies(keys.size());
    for (auto& [type, history] : replies) {
      type = source_.ReceiveReply();
      history = source_.ReceiveReply();
      if (history.text.contains("LFU maxmemory policy is selected")) {
        source_uses_lfu_ = true;
      }
    }
    if (source_uses_lfu_ != requested_frequency) return FetchMetadata(keys);

    std::vector<Item> items;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const auto& [type, history] = replies[i];
      if (type.type == Type::kError) {
        RecordReadFailure(type);
      } else if (type.text == "none") {
        RecordMissingKey();
      } else if (type.text != "string") {
        RecordSkip("type_" + type.text,
                   FormatText("of type {}, and Larder holds only strings", Escape(type.text)));
      } else if (cache_.IsMirrored(keys[i].text)) {
        RecordSkip("mirrored",
                   "mirrored, and writing them would overwrite them upstream for every host");
      } else {
        items.push_back({.key = keys[i].text, .history = MakeHistoryWrite(keys[i].text, history)});
      }
    }
    return items;
  }

  std::optional<Write> MakeHistoryWrite(std::string_view key, const Value& history) const {
    if (history.type != Type::kInteger) return std::nullopt;
    const auto number =
        std::clamp<std::int64_t>(history.number, 0, source_uses_lfu_ ? UINT8_MAX : INT32_MAX);
    return source_uses_lfu_ ? Write::SetFrequency(key, static_cast<std::uint8_t>(number))
                            : Write::SetIdleTime(key, std::chrono::seconds(number));
  }

  void ImportPage(const std::vector<Value>& keys) {
    std::vector<Item> items = FetchMetadata(keys);
    for (const Item& item : items) source_.QueueRequest({"STRLEN", item.key});
    for (Item& item : items) item.size = source_.ReceiveReply().number;
    for (std::span<Item> remaining(items); !remaining.empty();) {
      std::size_t count = 0;
      for (std::int64_t bytes = 0; count < remaining.size() && bytes < kBytesPerPipeline; ++count) {
        bytes += std::min(remaining[count].size, kBytesPerPipeline);
      }
      CopyValues(remaining.first(count));
      remaining = remaining.subspan(count);
    }
  }

  void CopyValues(std::span<Item> items) {
    const Clock::time_point request_time = Clock::now();
    for (const Item& item : items) {
      source_.QueueRequest({"GET", item.key});
      source_.QueueRequest({"PTTL", item.key});
    }
    std::vector<std::pair<Value, Value>> replies(items.size());
    for (auto& [value, ttl] : replies) {
      value = source_.ReceiveReply();
      ttl = source_.ReceiveReply();
    }
    const auto elapsed = std::chrono::ceil<milliseconds>(Clock::now() - request_time);

    std::vector<Write> writes;
    std::vector<const Item*> written;
    for (std::size_t i = 0; i < items.size(); ++i) {
      auto& [value, ttl] = replies[i];
      SetOptions options{.only_if = options_.keep_existing ? OnlyIf::kAbsent : OnlyIf::kAlways};
      if (ttl.number != -1) options.ttl = std::max(milliseconds(ttl.number), elapsed) - elapsed;
      if (value.type == Type::kError || ttl.type == Type::kError) {
        RecordReadFailure(value.type == Type::kError ? value : ttl);
      } else if (value.type == Type::kNull || options.ttl == milliseconds::zero()) {
        RecordMissingKey();
      } else {
        writes.push_back(Write::Set(items[i].key, value.text, options));
        written.push_back(&items[i]);
      }
    }
    ApplyWrites(writes, written);
  }

  void ApplyWrites(const std::vector<Write>& writes, const std::vector<const Item*>& items) {
    const std::vector<Result<std::int64_t>> results = cache_.Apply(writes);
    std::vector<Write> histories;
    for (std::size_t i = 0; i < writes.size(); ++i) {
      if (!results[i]) {
        RecordWriteError(results[i].error());
        continue;
      }
      ++imported_;
      bytes_ += writes[i].key.size() + writes[i].value.size();
      if (items[i]->history) histories.push_back(*items[i]->history);
    }
    // These fail only for keys that were removed in the meantime.
    cache_.Apply(histories);
  }

  void RecordWriteError(const Error& error) {
    switch (error.code) {
      case ErrorCode::kExists:
        return RecordSkip("existing", "already in the cache");
      case ErrorCode::kTooLarge:
        return RecordFailure("too_large", "too large: " + error.message);
      case ErrorCode::kOutOfMemory:
        return RecordFailure("no_room", "out of memory: " + error.message);
      default:
        throw std::runtime_error(error.message);
    }
  }

  RedisConnection& source_;
  Client& cache_;
  const ImportOptions& options_;
  bool source_uses_lfu_ = false;
  bool incomplete_ = false;
  std::uint64_t imported_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t skipped_total_ = 0;
  std::map<std::string, SkipCounter> skipped_;
};

// Prints nothing if the source rejects INFO.
void WarnOfUnimportedKeys(RedisConnection& source, std::uint32_t database) {
  source.QueueRequest({"INFO"});
  std::istringstream info(source.ReceiveReply().text);
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("cluster_enabled:1")) {
      std::print(stderr, "larder: this is one node of a cluster; import from each primary\n");
    }
    std::uint32_t other_database = 0;
    if (line.starts_with("db") &&
        std::from_chars(line.data() + 2, line.data() + line.size(), other_database).ec ==
            std::errc() &&
        other_database != database) {
      std::print(stderr, "larder: database {} has keys too; to import those, name it in the URL\n",
                 other_database);
    }
  }
}

ExitCode RunImport(const GlobalOptions& globals, const ImportOptions& options) {
  resp::Url url = resp::ParseUrl(options.url);
  if (const char* password = std::getenv("REDISCLI_AUTH");
      password != nullptr && url.password.empty()) {
    url.password = password;
  }
  Client cache = globals.OpenReadWrite();
  RedisConnection source(url, std::max(globals.timeout, kMinSourceTimeout), options.tls);
  WarnOfUnimportedKeys(source, url.database);
  Importer importer(source, cache, options);
  try {
    importer.Run();
  } catch (const std::runtime_error& error) {
    if (importer.imported() == 0) throw;
    throw std::runtime_error(FormatText("{} ({} keys were imported, and it is safe to run again)",
                                        error.what(), importer.imported()));
  }
  if (options.pattern && importer.matched() == 0) DiagnoseUnmatchedPattern(*options.pattern);
  return importer.PrintSummary(globals.output());
}

}  // namespace

void AddImport(Command& program, const GlobalOptions& globals) {
  auto& options = program.CreateVariable<ImportOptions>();
  program.AddSubcommand("import", "Copy the string keys of a running Redis", kOperationGroup)
      .AddArgument("URL", options.url,
                   "redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], rediss://... or unix:///PATH")
      .AddOption("--match", "PATTERN", ParseInto(options.pattern),
                 "Only keys that match, such as 'session:*'")
      .AddFlag("--if-absent", options.keep_existing, "Skip keys that the cache already has")
      .AddOption("--tls-ca-file", "PATH", ParseInto(options.tls.ca_file),
                 "The CA certificates for a rediss:// source, in PEM; by default the system's")
      .AddOption("--tls-cert-file", "PATH", ParseInto(options.tls.cert_file),
                 "A client certificate chain, in PEM")
      .AddOption("--tls-key-file", "PATH", ParseInto(options.tls.key_file),
                 "Its private key, in PEM without a passphrase")
      .SetFooter("$REDISCLI_AUTH gives the password without showing it in the list of processes.")
      .SetAction([&] { return RunImport(globals, options); });
}

}  // namespace larder::cli
