// The table of settings, shared by the config file, the flags, the control plane and the docs.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "daemon/config/syntax.h"
#include "daemon/eviction/policy.h"
#include "daemon/log/log.h"

namespace larder {

struct UpstreamSettings {
  std::string url;       // Empty for none.
  std::string prefixes;  // Space-separated. Empty for every key.
  std::string user;
  std::string password_file;
  std::string tls_ca_file;
  std::string tls_cert_file;
  std::string tls_key_file;
  std::chrono::milliseconds max_stale = std::chrono::seconds(2);
  std::chrono::milliseconds max_age = std::chrono::hours(1);
  std::chrono::milliseconds timeout = std::chrono::seconds(1);
};

// The initial values are the defaults.
struct Settings {
  std::string dir;              // Empty for the clients' default directory.
  std::uint64_t maxmemory = 0;  // 0 for automatic.
  EvictionSettings eviction;
  std::string read_group;  // Each group is a name, a number, or empty for nobody.
  std::string write_group;
  std::string admin_group;
  LogLevel loglevel = LogLevel::kNotice;
  std::uint16_t metrics_port = 0;
  std::string metrics_bind = "127.0.0.1";
  std::uint16_t control_port = 0;
  std::string control_bind = "127.0.0.1";
  std::string control_tls_cert_file;
  std::string control_tls_key_file;
  std::string control_tls_ca_file;
  bool resp = false;
  std::uint16_t resp_port = 0;
  std::string requirepass;
  UpstreamSettings upstream;

  // The latest assignment to each assigned setting, keyed by Setting::name.
  std::map<std::string_view, Assignment> assignments;
  // The names of the file's Redis-only directives.
  std::set<std::string> ignored;
  // DescribeOverrides of the file's assignments.
  std::vector<std::string> override_warnings;

  // Names ignore case. Throws ConfigError, leaving the settings as they were.
  void Assign(const Assignment& assignment);
  // Returns the source location of the latest assignment to `name`, or "".
  std::string_view GetSourceLocation(std::string_view name) const;
};

struct Setting {
  enum class Mutability : std::uint8_t { kLive, kAtStart };

  // Converts between text and a field. `parse` accepts any output of `print`.
  struct Format {
    std::string placeholder;  // Such as "SIZE".
    std::string choices;      // Completes "use ...".
    std::function<bool(std::string_view, Settings&)> parse;
    std::function<std::string(const Settings&)> print;
    // `choices` in structured form, for numeric and enumerated settings respectively.
    std::optional<std::pair<std::uint64_t, std::uint64_t>> range;
    std::vector<std::string_view> names;
  };

  std::string_view name;
  Mutability mutability;
  Format format;
  std::string_view help;
  bool secret = false;

  bool live() const { return mutability == Mutability::kLive; }
  std::string GetValue(const Settings& settings) const { return format.print(settings); }
  // Returns `value`, or a placeholder if the setting is secret.
  std::string RedactValue(const std::string& value) const {
    return secret && !value.empty() ? "(hidden)" : value;
  }
  std::string GetDefaultValue() const { return GetValue({}); }
};

std::span<const Setting> GetAllSettings();

// Ignores case. Throws a ConfigError at `source_location` if there is no such setting.
const Setting& GetSetting(std::string_view name, std::string_view source_location = {});

// A warning for each assignment that overrides a different value earlier in `assignments`. Values
// may be passwords, so the warnings omit them.
std::vector<std::string> DescribeOverrides(const std::vector<Assignment>& assignments);

// Applies `text` and the files that it includes to the defaults. Throws ConfigError.
Settings ParseSettings(std::string_view text, std::string_view file_name);

}  // namespace larder
