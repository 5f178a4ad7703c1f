// INFO: every stat, in Redis's sections, plus the fields that Redis tools require.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "daemon/config/syntax.h"
#include "daemon/frontends/resp/call.h"
#include "proto/text/format.h"

namespace larder::resp {
namespace {

// In bytes copied.
constexpr std::size_t kWorkPerReport = 64 * kKiB;
constexpr std::size_t kWorkPerArgument = 256;

Stats CollectInfoStats(Call& call) {
  call.UnlockStore();
  Stats stats = call.registry.context().stats.CollectStats();
  call.store();
  stats.push_back({"total_commands_processed", Stat::Kind::kCounter, call.registry.command_count});
  stats.push_back({"total_error_replies", Stat::Kind::kCounter, call.registry.error_count});
  return stats;
}

// Such as "780.56K".
std::string FormatInfoSize(std::uint64_t bytes) {
  if (bytes < kKiB) return FormatText("{}B", bytes);
  auto amount = static_cast<double>(bytes) / kKiB;
  std::size_t unit = 0;
  for (; amount >= kKiB; ++unit) amount /= kKiB;
  return FormatText("{:.2f}{}", amount, "KMGTPE"[unit]);
}

class InfoReport {
 public:
  void AddField(std::string_view section, std::string_view name, const auto& value) {
    std::ranges::find(sections_, section, &Section::title)->lines +=
        FormatText("{}:{}\r\n", name, value);
  }

  void AddSizeField(std::string_view name, std::uint64_t bytes) {
    AddField("Memory", name, bytes);
    AddField("Memory", std::string(name) + "_human", FormatInfoSize(bytes));
  }

  std::string Render(Arguments requested) const {
    std::string text;
    for (const auto& [title, lines] : sections_) {
      const auto matches_title = [name = ToLowerCase(title)](std::string_view arg) {
        return MatchesKeyword(arg, name) || MatchesKeyword(arg, "all") ||
               MatchesKeyword(arg, "default") || MatchesKeyword(arg, "everything");
      };
      if (!requested.empty() && std::ranges::none_of(requested, matches_title)) continue;
      text += FormatText("{}# {}\r\n{}", text.empty() ? "" : "\r\n", title, lines);
    }
    return text;
  }

 private:
  struct Section {
    std::string_view title;
    std::string lines;
  };

  std::vector<Section> sections_ = {{"Server"},      {"Clients"}, {"Memory"},
                                    {"Persistence"}, {"Stats"},   {"Replication"},
                                    {"CPU"},         {"Cluster"}, {"Keyspace"}};
};

void AddProcessFields(InfoReport& info, const Settings& settings) {
  info.AddField("Server", "redis_version", kRedisVersion);
  info.AddField("Server", "server_name", "larder");
  info.AddField("Server", "larder_version", LARDER_VERSION);
  info.AddField("Server", "redis_mode", "standalone");
  info.AddField("Server", "arch_bits", 8 * sizeof(void*));
  info.AddField("Server", "process_id", ::getpid());
  info.AddField("Server", "tcp_port", settings.resp_port);
  info.AddField("Clients", "maxclients", kMaxClients);
  info.AddField("Clients", "blocked_clients", 0);
  info.AddField("Memory", "mem_allocator", "jemalloc");
  info.AddField("Memory", "mem_not_counted_for_evict", 0);
  info.AddField("Persistence", "loading", 0);
  info.AddField("Persistence", "rdb_bgsave_in_progress", 0);
  info.AddField("Persistence", "aof_enabled", 0);
  info.AddField("Persistence", "aof_rewrite_in_progress", 0);
  info.AddField("Replication", "role", "master");
  info.AddField("Replication", "connected_slaves", 0);
  info.AddField("Cluster", "cluster_enabled", 0);

  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  const auto format_seconds = [](timeval time) {
    return FormatText("{}.{:06}", time.tv_sec, time.tv_usec);
  };
  info.AddField("CPU", "used_cpu_sys", format_seconds(usage.ru_stime));
  info.AddField("CPU", "used_cpu_user", format_seconds(usage.ru_utime));
}

std::string_view GetSectionTitle(const Stat& stat) {
  if (stat.name == "uptime_in_seconds") return "Server";
  if (stat.name == "connected_clients") return "Clients";
  return stat.name == "maxmemory_policy" ? "Memory" : "Stats";
}

void AddStatFields(InfoReport& info, SessionRegistry& registry, const Stats& stats) {
  for (const Stat& stat : stats) {
    const auto* number = std::get_if<std::uint64_t>(&stat.value);
    if (number != nullptr && stat.kind == Stat::Kind::kBytes) {
      info.AddSizeField(stat.name, *number);
    } else if (number != nullptr && stat.kind == Stat::Kind::kCounter) {
      info.AddField("Stats", stat.name,
                    *number - std::min(*number, registry.counter_baselines[stat.name]));
    } else {
      std::visit([&](const auto& value) { info.AddField(GetSectionTitle(stat), stat.name, value); },
                 stat.value);
    }
  }
  info.AddField("Server", "uptime_in_days",
                GetStatValue(stats, "uptime_in_seconds") / (24 * 60 * 60));
  info.AddSizeField("used_memory_rss", GetStatValue(stats, "segment_resident_bytes"));
  if (GetStatValue(stats, "keys") != 0) {
    info.AddField("Keyspace", "db0",
                  FormatText("keys={},expires={},avg_ttl=0", GetStatValue(stats, "keys"),
                             GetStatValue(stats, "keys_with_ttl")));
  }
}

void HandleInfo(Call& call) {
  call.RunUnlocked(kWorkPerReport, [] {});
  InfoReport info;
  AddProcessFields(info, call.registry.settings().Get());
  AddStatFields(info, call.registry, CollectInfoStats(call));
  call.RunUnlocked(call.args.size() * kWorkPerArgument,
                   [&] { call.reply.WriteVerbatim(info.Render(call.args.subspan(1))); });
}

// Resets the counters that INFO reports. Other front ends' counters are unaffected.
void HandleConfigResetstat(Call& call) {
  for (const Stat& stat : CollectInfoStats(call)) {
    const auto* number = std::get_if<std::uint64_t>(&stat.value);
    if (number != nullptr && stat.kind == Stat::Kind::kCounter) {
      call.registry.counter_baselines[stat.name] = *number;
    }
  }
  call.reply.WriteOk();
}

using enum Permission;
constexpr auto kInfoCommands = std::to_array<Command>({
    {"config|resetstat", 2, kAdmin, HandleConfigResetstat, kNoKeys, kDeferredInTransaction},
    {"info", -1, kRead, HandleInfo, kNoKeys, kDeferredInTransaction},
});

}  // namespace

CommandGroup GetInfoCommands() { return kInfoCommands; }

}  // namespace larder::resp
