#include "daemon/config/redis_conf.h"

#include <glob.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <ranges>

#include "daemon/config/error.h"
#include "daemon/config/files.h"

namespace larder {
namespace {

constexpr int kMaxIncludeDepth = 8;

// Directives of Redis 2.6 to 8 and of Valkey. A trailing * matches any suffix.
constexpr std::string_view kRedisOnlyDirectives =
    "acl* active-defrag-* active-expire-effort activedefrag activerehashing always-show-logo aof* "
    "appenddirname appendfilename appendfsync appendonly array-* auto-aof-* availability-zone bf-* "
    "bgsave* bind bind-source-addr bio-cpulist bio_cpulist busy-reply-threshold cf-* client-* "
    "cluster-* commandlog-* crash-* daemonize databases dbfilename disable-thp dual-channel-* "
    "dynamic-hz enable-* extended-redis-compatibility hash-max-* hash-seed hide-user-data-from-log "
    "hll-sparse-max-bytes hz ignore-warnings import-mode io-threads* jemalloc-bg-thread "
    "key-memory-histograms latency-* lazyfree-* list-* loadmodule locale-collate log-* logfile "
    "lookahead lua-* masterauth masteruser max-new-* maxclients maxmemory-clients "
    "maxmemory-eviction-tenacity min-replicas-* min-slaves-* mptcp no-appendfsync-on-rewrite "
    "notify-keyspace-events oom-score-adj* pidfile port prefetch-batch-max-size primaryauth "
    "primaryuser proc-title-template propagation-error-behavior protected-mode proto-max-bulk-len "
    "rdb* rdma-* rename-command repl-* replica* sanitize-dump-payload save search-* server-cpulist "
    "server_cpulist set-max-* set-proc-title shutdown-* slave* slot-migration-* slowlog-* "
    "socket-mark-id stop-writes-on-bgsave-error stream-* supervised syslog-* tcp-backlog "
    "tcp-keepalive timeout tls-* tracking-table-max-keys ts-* unixsocket* user vset-* zset-max-*";

// A pattern may match nothing, but a literal path must exist and a directory must be readable.
std::vector<std::string> ExpandInclude(const Assignment& include) {
  glob_t matches{};
  const std::unique_ptr<glob_t, decltype(&::globfree)> owner(&matches, ::globfree);
  const auto should_abort = [](const char* /*directory*/, int error) {
    return error == ENOENT ? 0 : 1;
  };
  if (::glob(include.value.c_str(), GLOB_NOMAGIC, should_abort, &matches) == GLOB_ABORTED) {
    throw ConfigError(include.source_location,
                      "cannot list the files that match " + QuoteExcerpt(include.value) +
                          "; check the path, and that the daemon's user may read the directory",
                      ConfigError::Kind::kRejected);
  }
  return {matches.gl_pathv, matches.gl_pathv + matches.gl_pathc};
}

void CollectAssignments(std::string_view text, std::string_view file_name, int depth,
                        std::vector<Assignment>& assignments) {
  for (Directive& directive : ParseDirectives(text, file_name)) {
    Assignment& assignment = directive.assignment;
    if (assignment.name != kInclude) {
      assignments.push_back(std::move(assignment));
      continue;
    }
    if (depth == kMaxIncludeDepth) {
      throw ConfigError(assignment.source_location,
                        "the files include each other; remove this line");
    }
    for (const std::string& name : ExpandInclude(assignment)) {
      CollectAssignments(ReadSmallFile(name), name, depth + 1, assignments);
    }
  }
}

}  // namespace

bool IsRedisOnly(std::string_view name) {
  if (name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != std::string_view::npos) {
    return false;
  }
  return std::ranges::any_of(std::views::split(kRedisOnlyDirectives, ' '), [&](const auto token) {
    const std::string_view pattern(token);
    return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1))
                                  : name == pattern;
  });
}

std::vector<Assignment> ParseWithIncludes(std::string_view text, std::string_view file_name) {
  std::vector<Assignment> assignments;
  CollectAssignments(text, file_name, 0, assignments);
  return assignments;
}

}  // namespace larder
