#include "daemon/config/live_settings.h"

#include <algorithm>

#include "daemon/config/error.h"
#include "daemon/config/files.h"
#include "daemon/log/log.h"
#include "proto/text/format.h"

namespace larder {
namespace {

std::vector<const Setting*> FindChangedSettings(const Settings& left, const Settings& right) {
  std::vector<const Setting*> differences;
  for (const Setting& setting : GetAllSettings()) {
    if (setting.GetValue(left) != setting.GetValue(right)) differences.push_back(&setting);
  }
  return differences;
}

// Returns the value as written, so that "2gb" is not logged or saved as 2147483648.
std::string GetOriginalText(const Setting& setting, const Settings& settings) {
  const auto assignment = settings.assignments.find(setting.name);
  return assignment == settings.assignments.end() ? setting.GetDefaultValue()
                                                  : assignment->second.value;
}

}  // namespace

LiveSettings::LiveSettings(SettingSources sources, Settings settings, const CacheSettings& resolved,
                           ApplyFn apply)
    : sources_(std::move(sources)),
      apply_(std::move(apply)),
      settings_(std::move(settings)),
      resolved_(resolved) {}

Settings LiveSettings::Get() const {
  const std::lock_guard lock(read_mutex_);
  return settings_;
}

AccessGroups LiveSettings::GetGroups() const {
  const std::lock_guard lock(read_mutex_);
  return resolved_.groups;
}

Settings LiveSettings::Set(const std::vector<Assignment>& changes, std::string_view requester) {
  const std::lock_guard lock(change_mutex_);
  Settings next = settings_;
  std::vector<std::string_view> changed_names;
  for (const Assignment& change : changes) {
    const std::string_view name = GetSetting(change.name).name;
    if (std::ranges::contains(changed_names, name)) {
      throw ConfigError("", FormatText("{} is given twice; keep one value", name));
    }
    changed_names.push_back(name);
    next.Assign(change);
  }
  for (const Setting* setting : FindChangedSettings(settings_, next)) {
    if (setting->live()) continue;
    throw ConfigError("",
                      FormatText("{} cannot change while the daemon runs; set it in the config "
                                 "file or by flag, and restart",
                                 setting->name),
                      ConfigError::Kind::kRejected);
  }
  // An automatic maxmemory is recomputed only when maxmemory itself is set.
  Settings to_resolve = next;
  if (!std::ranges::contains(changed_names, "maxmemory"))
    to_resolve.maxmemory = resolved_.maxmemory;
  Commit(next, ResolveSettings(to_resolve, resolved_.maxmemory), requester);
  return next;
}

std::filesystem::path LiveSettings::Save(std::string_view requester) {
  if (sources_.file.empty()) {
    throw ConfigError("", "the daemon has no config file to save to; start it with --config FILE",
                      ConfigError::Kind::kRejected);
  }
  const std::lock_guard lock(change_mutex_);
  const std::string name = sources_.file;
  const std::string text = ReadSmallFile(sources_.file);
  std::vector<Assignment> changes;
  for (const Setting* setting : FindChangedSettings(ParseSettings(text, name), settings_)) {
    if (!setting->live()) continue;
    changes.push_back(
        {.name = std::string(setting->name), .value = GetOriginalText(*setting, settings_)});
  }
  if (!changes.empty())
    ReplaceFile(sources_.file, RewriteDirectives(text, name, changes),
                std::ranges::contains(changes, "requirepass", &Assignment::name));
  LogInfo("{} saved the settings to {}", requester, name);

  Settings after_restart = settings_;
  for (const Assignment& flag : sources_.flags) after_restart.Assign(flag);
  for (const Setting* setting : FindChangedSettings(settings_, after_restart)) {
    if (!setting->live()) continue;
    LogWarning("the flag --{} will override the saved value at the next reload or start",
               setting->name);
  }
  return std::filesystem::absolute(sources_.file);
}

void LiveSettings::Reload() {
  const std::lock_guard lock(change_mutex_);
  Settings next = sources_.Load();
  for (const std::string& warning : next.override_warnings) LogWarning("{}", warning);
  std::vector<std::string_view> deferred_names;
  for (const Setting* setting : FindChangedSettings(settings_, next)) {
    if (setting->live()) continue;
    setting->format.parse(setting->GetValue(settings_), next);
    deferred_names.push_back(setting->name);
  }
  Commit(next, ResolveSettings(next, resolved_.maxmemory), "a reload");
  for (const std::string_view name : deferred_names) {
    LogWarning("{} has changed in the file; restart the daemon to apply it", name);
  }
}

void LiveSettings::Commit(const Settings& next, const CacheSettings& resolved,
                          std::string_view requester) {
  try {
    apply_(resolved);
  } catch (const std::runtime_error& error) {
    throw ConfigError(next.GetSourceLocation("maxmemory"), error.what(),
                      ConfigError::Kind::kRejected);
  }
  // Use the more verbose of the two levels, so that a change of loglevel is itself logged.
  SetLogLevel(std::min(settings_.loglevel, next.loglevel));
  for (const Setting* setting : FindChangedSettings(settings_, next)) {
    LogInfo("{} changed {} from {} to {}", requester, setting->name,
            QuoteExcerpt(setting->RedactValue(GetOriginalText(*setting, settings_))),
            QuoteExcerpt(setting->RedactValue(GetOriginalText(*setting, next))));
  }
  SetLogLevel(next.loglevel);
  const std::lock_guard lock(read_mutex_);
  settings_ = next;
  resolved_ = resolved;
}

}  // namespace larder
