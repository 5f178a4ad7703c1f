#include "daemon/config/settings.h"

#include <arpa/inet.h>

#include <algorithm>
#include <climits>
#include <vector>

#include "daemon/config/cache_settings.h"
#include "daemon/config/error.h"
#include "daemon/config/formats.h"
#include "daemon/config/redis_conf.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder {
namespace {

bool IsPlainText(const std::string& text) { return text.size() < PATH_MAX && IsPrintable(text); }

// Only a shell expands "~". Taken literally, it would create a directory of that name.
bool IsPath(const std::string& text) { return IsPlainText(text) && !text.starts_with('~'); }

bool IsIpAddress(const std::string& text) {
  in6_addr address{};
  return IsPlainText(text) && (::inet_pton(AF_INET, text.c_str(), &address) == 1 ||
                               ::inet_pton(AF_INET6, text.c_str(), &address) == 1);
}

bool IsPassword(const std::string& text) { return text.size() <= 512; }

// Debian builds the metrics library's web server without IPv6.
bool IsIpv4Address(const std::string& text) { return IsIpAddress(text) && !text.contains(':'); }

Setting::Format MakePathFormat(auto field) {
  return MakeTextFormat(field, "PATH", "a path with no leading ~", IsPath);
}

Setting::Format MakeGroupFormat(std::string Settings::* field) {
  return MakeTextFormat(field, "GROUP", "a group's name or number", IsPlainText);
}

auto MakeEvictionAccessor(auto member) {
  return [member](auto& settings) -> auto& { return settings.eviction.*member; };
}

auto MakeUpstreamAccessor(auto member) {
  return [member](auto& settings) -> auto& { return settings.upstream.*member; };
}

// Rejects *, which KEYS users expect to be a wildcard but which a prefix matches literally.
std::optional<std::string> ParsePrefixes(std::string_view text) {
  std::string list;
  while (!text.empty()) {
    const std::string_view prefix = text.substr(0, text.find_first_of(", "));
    text.remove_prefix(std::min(text.size(), prefix.size() + 1));
    if (prefix.contains('*')) return std::nullopt;
    if (!prefix.empty()) list.append(list.empty() ? "" : " ").append(prefix);
  }
  if (list.size() > MirrorScope::kMaxListBytes || !IsPrintable(list)) return std::nullopt;
  return list;
}

Setting::Format MakePrefixesFormat() {
  return MakeFormat(
      MakeUpstreamAccessor(&UpstreamSettings::prefixes), "LIST",
      FormatText("prefixes without a *, such as user:,page:, of up to {} bytes in all",
                 MirrorScope::kMaxListBytes),
      ParsePrefixes, std::identity());
}

Choices<Policy> MakePolicyChoices() {
  Choices<Policy> choices;
  for (const Policy& policy : kPolicies) choices.emplace_back(policy.name, policy);
  return choices;
}

std::vector<Setting> MakeSettingsTable() {
  using enum Setting::Mutability;
  using namespace std::chrono_literals;
  return {
      {"dir", kAtStart, MakePathFormat(&Settings::dir),
       "The runtime directory, which identifies the cache and holds its sockets. If empty, "
       "$LARDER_DIR or else /run/larder."},
      {"maxmemory", kLive, MakeSizeFormat(&Settings::maxmemory, kMinMaxmemory),
       "The limit on entries, index and eviction state together. 0 means half of the "
       "smallest host memory limit."},
      {"maxmemory-policy", kLive,
       MakeChoiceFormat(MakeEvictionAccessor(&EvictionSettings::policy), "POLICY",
                        MakePolicyChoices()),
       "Selects the entries to evict when the cache is full."},
      {"maxmemory-samples", kLive,
       MakeNumberFormat(MakeEvictionAccessor(&EvictionSettings::samples), 1, 64),
       "Entries sampled for each eviction. Higher values are more accurate and slower."},
      {"lfu-log-factor", kLive,
       MakeNumberFormat(MakeEvictionAccessor(&EvictionSettings::lfu_log_factor), 0, INT32_MAX),
       "The higher it is, the more accesses it takes to raise an LFU counter."},
      {"lfu-decay-time", kLive,
       MakeNumberFormat(MakeEvictionAccessor(&EvictionSettings::lfu_decay_minutes), 0, INT32_MAX),
       "Idle minutes for each decrement of an LFU counter. 0 means no decay."},
      {"read-group", kLive, MakeGroupFormat(&Settings::read_group),
       "The group that may read entries, stats and settings."},
      {"write-group", kLive, MakeGroupFormat(&Settings::write_group),
       "The group that may also write and delete entries."},
      {"admin-group", kLive, MakeGroupFormat(&Settings::admin_group),
       "The group that may also change settings, list clients and flush."},
      {"loglevel", kLive,
       MakeChoiceFormat<LogLevel>(&Settings::loglevel, "LEVEL",
                                  {{"debug", LogLevel::kDebug},
                                   {"verbose", LogLevel::kVerbose},
                                   {"notice", LogLevel::kNotice},
                                   {"warning", LogLevel::kWarning},
                                   {"nothing", LogLevel::kNothing}}),
       "The minimum severity to log."},
      {"metrics-port", kAtStart, MakeNumberFormat(&Settings::metrics_port, 0, UINT16_MAX),
       "A TCP port that serves Prometheus metrics without authentication. 0 means none."},
      {"metrics-bind", kAtStart,
       MakeTextFormat(&Settings::metrics_bind, "ADDRESS", "an IPv4 address", IsIpv4Address),
       "The address on which metrics-port listens."},
      {"control-port", kAtStart, MakeNumberFormat(&Settings::control_port, 0, UINT16_MAX),
       "A TCP port for the control plane, which needs the three TLS files. 0 means none."},
      {"control-bind", kAtStart,
       MakeTextFormat(&Settings::control_bind, "ADDRESS", "an IPv4 or IPv6 address", IsIpAddress),
       "The address on which control-port listens."},
      {"control-tls-cert-file", kAtStart, MakePathFormat(&Settings::control_tls_cert_file),
       "The daemon's certificate chain, in PEM."},
      {"control-tls-key-file", kAtStart, MakePathFormat(&Settings::control_tls_key_file),
       "The daemon's private key, in PEM without a passphrase."},
      {"control-tls-ca-file", kAtStart, MakePathFormat(&Settings::control_tls_ca_file),
       "The CAs whose client certificates grant admin permission, in PEM."},
      {"resp", kAtStart,
       MakeChoiceFormat<bool>(&Settings::resp, "yes|no", {{"yes", true}, {"no", false}}),
       "Whether to serve Redis's protocol on resp.sock."},
      {"resp-port", kAtStart, MakeNumberFormat(&Settings::resp_port, 0, UINT16_MAX),
       "A TCP port on loopback for Redis's protocol, which needs requirepass. 0 means none."},
      {.name = "requirepass",
       .mutability = kLive,
       .format = MakeTextFormat(&Settings::requirepass, "PASSWORD", "text of up to 512 bytes",
                                IsPassword),
       .help = "The password for resp-port. It grants admin permission.",
       .secret = true},
      // Validated later, with an error message that omits any password in the URL.
      {"upstream", kAtStart,
       MakeTextFormat(MakeUpstreamAccessor(&UpstreamSettings::url), "URL", "a URL",
                      [](const std::string&) { return true; }),
       "A Redis or Valkey server, or any node of a cluster, to be a near cache of."},
      {"upstream-prefixes", kAtStart, MakePrefixesFormat(),
       "The keys to mirror, as comma-separated prefixes. If empty, every key."},
      {"upstream-max-stale", kAtStart,
       MakeDurationFormat(MakeUpstreamAccessor(&UpstreamSettings::max_stale), 100ms, 24h),
       "The maximum staleness of a read, under any failure."},
      {"upstream-max-age", kAtStart,
       MakeDurationFormat(MakeUpstreamAccessor(&UpstreamSettings::max_age), 100ms, 365 * 24h),
       "The maximum age of a mirrored entry before it is fetched again."},
      {"upstream-timeout", kAtStart,
       MakeDurationFormat(MakeUpstreamAccessor(&UpstreamSettings::timeout), 20ms, 1h),
       "The time without data from the upstream after which requests to it fail."},
      {"upstream-user", kAtStart,
       MakeTextFormat(MakeUpstreamAccessor(&UpstreamSettings::user), "USER", "an ACL user's name",
                      IsPlainText),
       "The ACL user. If empty, the default user."},
      {"upstream-password-file", kAtStart,
       MakePathFormat(MakeUpstreamAccessor(&UpstreamSettings::password_file)),
       "The password file. If empty, the systemd credential upstream-password, if it exists."},
      {"upstream-tls-ca-file", kAtStart,
       MakePathFormat(MakeUpstreamAccessor(&UpstreamSettings::tls_ca_file)),
       "The CA certificates that verify a rediss:// upstream, in PEM. If empty, the system's."},
      {"upstream-tls-cert-file", kAtStart,
       MakePathFormat(MakeUpstreamAccessor(&UpstreamSettings::tls_cert_file)),
       "The client certificate chain for the upstream, in PEM."},
      {"upstream-tls-key-file", kAtStart,
       MakePathFormat(MakeUpstreamAccessor(&UpstreamSettings::tls_key_file)),
       "The client certificate's private key, in PEM without a passphrase."},
  };
}

}  // namespace

std::span<const Setting> GetAllSettings() {
  static const std::vector<Setting> table = MakeSettingsTable();
  return table;
}

const Setting& GetSetting(std::string_view name, std::string_view source_location) {
  const std::string lower_case_name = ToLowerCase(name);
  std::vector<std::string_view> names;
  for (const Setting& setting : GetAllSettings()) {
    if (setting.name == lower_case_name) return setting;
    names.push_back(setting.name);
  }
  throw ConfigError(source_location, FormatText("unknown setting {}; use one of {}",
                                                QuoteExcerpt(name), JoinStrings(names, ", ")));
}

void Settings::Assign(const Assignment& assignment) {
  const Setting& setting = GetSetting(assignment.name, assignment.source_location);
  if (!setting.format.parse(assignment.value, *this)) {
    throw ConfigError(
        assignment.source_location,
        FormatText("{} cannot be {}; use {}", setting.name,
                   QuoteExcerpt(setting.RedactValue(assignment.value)), setting.format.choices));
  }
  assignments[setting.name] = assignment;
}

std::string_view Settings::GetSourceLocation(std::string_view name) const {
  const auto found = assignments.find(name);
  return found == assignments.end() ? std::string_view() : found->second.source_location;
}

std::vector<std::string> DescribeOverrides(const std::vector<Assignment>& assignments) {
  std::vector<std::string> warnings;
  std::map<std::string_view, const Assignment*> latest_by_name;
  for (const Assignment& assignment : assignments) {
    const Assignment* previous = std::exchange(latest_by_name[assignment.name], &assignment);
    if (previous == nullptr || previous->value == assignment.value) continue;
    warnings.push_back(FormatText(
        "{}: {} is set again, which overrides the earlier value{}; remove one of the two",
        assignment.source_location, assignment.name,
        previous->source_location == assignment.source_location
            ? ""
            : " at " + previous->source_location));
  }
  return warnings;
}

Settings ParseSettings(std::string_view text, std::string_view file_name) {
  Settings settings;
  const std::vector<Assignment> assignments = ParseWithIncludes(text, file_name);
  const bool is_redis_config = std::ranges::any_of(assignments, IsRedisOnly, &Assignment::name);
  std::vector<Assignment> applied;
  for (const Assignment& assignment : assignments) {
    // Redis's `dir` is its data directory, which is unsuitable as the runtime directory.
    if (IsRedisOnly(assignment.name) || (is_redis_config && assignment.name == "dir")) {
      settings.ignored.insert(assignment.name);
    } else {
      settings.Assign(assignment);
      applied.push_back(assignment);
    }
  }
  settings.override_warnings = DescribeOverrides(applied);
  return settings;
}

}  // namespace larder
