#include "daemon/config/resolve.h"

#include <grp.h>

#include <cerrno>

#include "daemon/config/error.h"
#include "daemon/config/files.h"
#include "daemon/config/host_limits.h"
#include "proto/base/parsing.h"
#include "proto/ipc/directory.h"
#include "proto/text/format.h"

namespace larder {
namespace {

// A numeric GID need not be in the group database: it may belong to a container.
std::optional<gid_t> FindGroup(const Settings& settings, std::string_view setting) {
  const std::string name = GetSetting(setting).GetValue(settings);
  if (name.empty()) return std::nullopt;
  if (const std::optional<gid_t> number = ParseNumber<gid_t>(name)) return number;

  group entry{};
  group* found = nullptr;
  std::vector<char> members(4096);
  while (::getgrnam_r(name.c_str(), &entry, members.data(), members.size(), &found) == ERANGE) {
    members.resize(2 * members.size());
  }
  if (found != nullptr) return entry.gr_gid;
  throw ConfigError(settings.GetSourceLocation(setting),
                    FormatText("{} names the unknown group {}; create it with groupadd, or use "
                               "its number",
                               setting, QuoteExcerpt(name)));
}

}  // namespace

Settings SettingSources::Load() const {
  Settings settings = file.empty() ? Settings() : ParseSettings(ReadSmallFile(file), file.string());
  for (const Assignment& flag : flags) settings.Assign(flag);
  settings.dir = ResolveDirectory(settings.dir);
  return settings;
}

MirrorScope MakeMirrorScope(const Settings& settings) {
  return settings.upstream.url.empty() ? MirrorScope() : MirrorScope(settings.upstream.prefixes);
}

CacheSettings ResolveSettings(const Settings& settings, std::uint64_t running_maxmemory) {
  if (settings.resp_port != 0 && settings.requirepass.empty()) {
    throw ConfigError(settings.GetSourceLocation("resp-port"),
                      "resp-port needs requirepass, since any local user can reach a port; set "
                      "one, or use resp.sock instead (resp yes)");
  }
  const HostLimits host = ReadHostLimits(settings.dir);
  const std::uint64_t maxmemory =
      settings.maxmemory != 0 ? settings.maxmemory : ComputeAutomaticMaxmemory(host);
  if (maxmemory > running_maxmemory) {
    CheckMaxmemoryFits(maxmemory, host, settings.GetSourceLocation("maxmemory"));
  }
  return {.maxmemory = maxmemory,
          .eviction = settings.eviction,
          .groups = {.read = FindGroup(settings, "read-group"),
                     .write = FindGroup(settings, "write-group"),
                     .admin = FindGroup(settings, "admin-group")},
          .mirrored = MakeMirrorScope(settings)};
}

}  // namespace larder
