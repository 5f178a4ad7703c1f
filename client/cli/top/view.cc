#include "client/cli/top/view.h"

#include <algorithm>
#include <cmath>
#include <cwchar>
#include <map>

#include "client/cli/text.h"
#include "client/cli/users.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder::cli {
namespace {

using std::chrono::milliseconds;
using Lines = std::vector<Line>;
using enum Line::Style;

constexpr int kSideBySideColumns = 80;
constexpr int kMaxClientRows = 8;
// A blank line, a title and a heading.
constexpr int kTableHeaderRows = 3;

// Pads to `columns`, or truncates and appends ">". Bytes that the locale cannot show are escaped.
std::string FitToWidth(std::string_view text, int columns) {
  std::string fitted;
  int used = 0;
  while (!text.empty()) {
    wchar_t character = 0;
    std::mbstate_t state{};
    std::size_t size = std::mbrtowc(&character, text.data(), text.size(), &state);
    int width = size != 0 && size <= text.size() ? ::wcwidth(character) : -1;
    std::string glyph(text.substr(0, size));
    if (width < 0) {
      size = 1;
      glyph = FormatText("\\x{:02x}", static_cast<unsigned char>(text[0]));
      width = static_cast<int>(glyph.size());
    }
    text.remove_prefix(size);
    if (used + width > columns - (text.empty() ? 0 : 1)) {
      return used < columns ? fitted + ">" + std::string(columns - used - 1, ' ') : fitted;
    }
    fitted += glyph;
    used += width;
  }
  return fitted + std::string(columns - used, ' ');
}

// Such as "950", "12.3k" or "4.56M".
std::string FormatAmount(double amount) {
  if (amount < 999.5) return FormatText("{:.0f}", amount);
  int unit = 0;
  for (; amount / 1000 >= 999.5 && unit < 3; ++unit) amount /= 1000;
  return FormatText("{:.3g}{}", amount / 1000, "kMGT"[unit]);
}

std::string FormatCoarseDuration(milliseconds duration) {
  using std::chrono::floor;
  if (duration >= std::chrono::days(1)) return FormatDuration(floor<std::chrono::hours>(duration));
  if (duration >= std::chrono::hours(1)) {
    return FormatDuration(floor<std::chrono::minutes>(duration));
  }
  const auto seconds = floor<std::chrono::seconds>(duration);
  return seconds.count() == 0 ? "<1s" : FormatDuration(seconds);
}

std::string FormatKey(const v1::SampledKey& key) {
  return Escape(key.prefix()) + (key.key_bytes() > key.prefix().size() ? "..." : "");
}

Lines WrapText(const std::string& message, int columns) {
  Lines lines(1);
  for (const auto word : std::views::split(message, ' ')) {
    if (std::ssize(lines.back().text) + std::ssize(word) >= columns) lines.emplace_back();
    lines.back().text += std::string(std::from_range, word) + ' ';
  }
  return lines;
}

class View {
 public:
  View(const Snapshot& current, const std::optional<Snapshot>& previous, ScreenSize size)
      : current_(current),
        previous_(previous ? *previous : current),
        has_rates_(previous.has_value()),
        rates_{previous_.sample, current_.sample},
        size_(size) {}

  Lines Render(const std::string& title) const {
    Lines lines = RenderSummary(title);
    const bool is_side_by_side = size_.columns >= kSideBySideColumns;
    const int table_count = is_side_by_side ? 2 : 3;
    const int available_rows = size_.rows - static_cast<int>(lines.size());
    // The client table gets at most an equal share of the rows. Keys have priority over it.
    if (const int rows = (available_rows - table_count * kTableHeaderRows) / table_count;
        rows > 0) {
      lines.append_range(RenderClients(std::min(rows, kMaxClientRows)));
    }
    const int remaining_rows = size_.rows - static_cast<int>(lines.size());
    if (is_side_by_side) {
      lines.append_range(JoinSideBySide(RenderHottestKeys(remaining_rows - kTableHeaderRows),
                                        RenderLargestKeys(remaining_rows - kTableHeaderRows)));
    } else if (remaining_rows / 2 > kTableHeaderRows) {
      lines.append_range(RenderHottestKeys(remaining_rows / 2 - kTableHeaderRows));
      lines.append_range(RenderLargestKeys(remaining_rows - remaining_rows / 2 - kTableHeaderRows));
    } else {
      lines.append_range(RenderHottestKeys(remaining_rows - kTableHeaderRows));
    }
    return lines;
  }

 private:
  std::uint64_t GetStat(std::string_view name) const {
    return FindStat(current_.sample.stats, name).integer();
  }
  const std::string& GetPolicy() const {
    return FindStat(current_.sample.stats, "maxmemory_policy").text();
  }
  std::string FormatRate(double rate) const { return has_rates_ ? FormatAmount(rate) + "/s" : "-"; }

  Lines RenderSummary(const std::string& title) const {
    const double hits = rates_.ComputeCounterRate("keyspace_hits");
    const double misses = rates_.ComputeCounterRate("keyspace_misses");
    const auto row = [](std::string_view label, const std::string& first, const std::string& rest) {
      return Line{FormatText("{:<8}{:<9} {}", label, first, rest)};
    };
    return {
        {FormatText("{}   {}   up {}", title, Escape(GetPolicy()),
                    FormatCoarseDuration(std::chrono::seconds(GetStat("uptime_in_seconds")))),
         kBold},
        {FormatMemoryUsage()},
        row("Reads", FormatRate(hits + misses), "hit ratio " + FormatHitRatio(hits, misses)),
        row("Writes", FormatRate(rates_.ComputeCounterRate("total_writes")),
            "rejected " + FormatRate(rates_.ComputeCounterRate("refused_writes")) +
                FormatWriteLatency()),
        row("Evicted", FormatRate(rates_.ComputeCounterRate("evicted_keys")),
            "expired " + FormatRate(rates_.ComputeCounterRate("expired_keys")) +
                FormatVictimIdleTime()),
        row("Keys", FormatAmount(GetStat("keys")),
            FormatText("{} with a TTL, {} sampled this time",
                       FormatAmount(GetStat("keys_with_ttl")),
                       FormatAmount(current_.keys.examined_keys()))),
    };
  }

  std::string FormatMemoryUsage() const {
    const double used_fraction =
        static_cast<double>(GetStat("used_memory")) / static_cast<double>(GetStat("maxmemory"));
    std::string text =
        FormatText("Memory  {} of {} ({:.0f}%), {} resident", FormatSize(GetStat("used_memory")),
                   FormatSize(GetStat("maxmemory")), 100 * used_fraction,
                   FormatSize(GetStat("segment_resident_bytes")));
    constexpr int kTextColumns = 59;
    const int width = std::min(size_.columns - kTextColumns - 2, 40);
    if (width < 5) return text;
    const std::string bar(std::lround(std::min(used_fraction, 1.0) * width), '#');
    return FormatText("{:{}}[{:.<{}}]", text, kTextColumns, bar, width);
  }

  std::string FormatWriteLatency() const {
    const std::optional<double> bound = rates_.ComputeQuantile("write_latency_us", 0.99);
    if (!bound) return "";
    if (std::isinf(*bound)) return ", p99 over 1s";
    return *bound < 1000 ? FormatText(", p99 under {}us", *bound)
                         : FormatText(", p99 under {}ms", *bound / 1000);
  }

  std::string FormatVictimIdleTime() const {
    const std::optional<double> bound = rates_.ComputeQuantile("evicted_idle_ms", 0.5);
    if (!bound || std::isinf(*bound)) return "";
    return ", median victim idle under " + FormatDuration(milliseconds(std::llround(*bound)));
  }

  Lines RenderClients(int rows) const {
    constexpr std::string_view kRow = "{:>8}  {:<12.12} {:>8} {:>9} {:>8}";
    Lines lines = {{},
                   {FormatText("Busiest clients, of {}", GetStat("connected_clients")), kBold},
                   {FormatText(kRow, "PID", "USER", "READS/S", "HIT RATIO", "WRITES/S"), kReverse}};
    if (!current_.clients_error.empty()) {
      lines.back() = {current_.clients_error};
      return lines;
    }
    std::map<std::uint64_t, const v1::Client*> previous_by_id;
    for (const v1::Client& client : previous_.clients.clients())
      previous_by_id[client.id()] = &client;
    struct Load {
      const v1::Client* client;
      double hits, misses, writes;
    };
    std::vector<Load> loads;
    for (const v1::Client& client : current_.clients.clients()) {
      const v1::Client& previous_client = previous_by_id.contains(client.id())
                                              ? *previous_by_id[client.id()]
                                              : v1::Client::default_instance();
      loads.push_back({&client, rates_.ComputeRate(previous_client.hits(), client.hits()),
                       rates_.ComputeRate(previous_client.misses(), client.misses()),
                       rates_.ComputeRate(previous_client.writes(), client.writes())});
    }
    std::ranges::sort(loads, std::less(), [](const Load& load) {
      return std::pair(-(load.hits + load.misses + load.writes), load.client->id());
    });
    loads.resize(std::min<std::size_t>(loads.size(), rows));
    for (const auto& [client, hits, misses, writes] : loads) {
      lines.push_back(
          {FormatText(kRow, client->pid(), GetUserName(client->uid()),
                      has_rates_ ? FormatAmount(hits + misses) : "-", FormatHitRatio(hits, misses),
                      has_rates_ ? FormatAmount(writes) : "-")});
    }
    return lines;
  }

  template <typename Keys, typename FormatMetric>
  static Lines RenderKeyTable(const std::string& title, std::string_view heading, const Keys& keys,
                              int rows, FormatMetric format_metric) {
    if (rows <= 0) return {};
    constexpr std::string_view kRow = "{:>10}  {}";
    Lines lines = {{}, {title, kBold}, {FormatText(kRow, heading, "KEY"), kReverse}};
    for (int i = 0; i < std::min(rows, keys.size()); ++i) {
      lines.push_back({FormatText(kRow, format_metric(keys[i].entry()), FormatKey(keys[i]))});
    }
    return lines;
  }

  // The cache records only the history that its policy uses, so the title names the metric.
  Lines RenderHottestKeys(int rows) const {
    using Entry = v1::InspectKeyResponse;
    if (GetPolicy().ends_with("-lfu")) {
      return RenderKeyTable("Hottest keys: used most often", "LFU COUNT", current_.keys.hottest(),
                            rows,
                            [](const Entry& entry) { return std::to_string(entry.frequency()); });
    }
    return RenderKeyTable(GetPolicy().ends_with("-lrm") ? "Hottest keys: written most recently"
                                                        : "Hottest keys: used most recently",
                          "IDLE", current_.keys.hottest(), rows, [](const Entry& entry) {
                            return FormatCoarseDuration(milliseconds(entry.idle_ms()));
                          });
  }

  Lines RenderLargestKeys(int rows) const {
    return RenderKeyTable(
        "Largest keys", "MEMORY", current_.keys.largest(), rows,
        [](const v1::InspectKeyResponse& entry) { return FormatSize(entry.memory_bytes()); });
  }

  Lines JoinSideBySide(Lines left, Lines right) const {
    const std::size_t rows = std::max(left.size(), right.size());
    left.resize(rows);
    right.resize(rows);
    for (std::size_t i = 0; i < rows; ++i) {
      left[i].text = FitToWidth(left[i].text, size_.columns / 2 - 1) + " " + right[i].text;
    }
    return left;
  }

  const Snapshot& current_;
  const Snapshot& previous_;
  const bool has_rates_;
  const Rates rates_;
  const ScreenSize size_;
};

}  // namespace

Lines RenderScreen(const Monitor& monitor, const std::filesystem::path& dir, ScreenSize size) {
  const std::string title = "Larder " + Escape(dir.string());
  Lines lines = {{title + "   waiting for the daemon", kBold}};
  if (monitor.latest()) {
    lines = View(*monitor.latest(), monitor.previous(), size).Render(title);
  } else {
    lines.append_range(WrapText(monitor.error_message(), size.columns));
  }
  lines.resize(std::min<std::size_t>(lines.size(), size.rows));
  for (Line& line : lines) line.text = FitToWidth(line.text, size.columns);
  return lines;
}

}  // namespace larder::cli
