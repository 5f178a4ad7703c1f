#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <print>

#include "daemon/cache/cache.h"
#include "daemon/config/live_settings.h"
#include "daemon/frontends/control/server.h"
#include "daemon/frontends/metrics/metrics_server.h"
#include "daemon/frontends/resp/server.h"
#include "daemon/frontends/upstream/near_cache.h"
#include "daemon/log/log.h"
#include "daemon/server/command_line.h"
#include "daemon/server/supervisor.h"
#include "proto/base/standard_streams.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder {
namespace {

// Every client holds a descriptor, and the usual soft limit is 1,024.
void RaiseDescriptorLimit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

void LogIgnoredDirectives(const Settings& settings) {
  const std::set<std::string>& ignored = settings.ignored;
  if (ignored.empty()) return;
  LogWarning(
      "ignored Redis directives that have no meaning here: {}{}{}", JoinStrings(ignored, ", "),
      ignored.contains("dir") ? "; to choose the runtime directory, use --dir" : "",
      settings.resp || settings.resp_port != 0 ? ""
                                               : "; to serve Redis clients, set resp or resp-port");
}

void RunDaemon(const CommandLine& command, const Settings& settings) {
  CheckPeerCredentials();
  LogIgnoredDirectives(settings);
  for (const std::string& warning : settings.override_warnings) LogWarning("{}", warning);
  const CacheSettings resolved = ResolveSettings(settings);
  const std::optional<TlsEndpoint> tcp = LoadTlsEndpoint(settings);
  const std::optional<upstream::Config> upstream = upstream::LoadConfig(settings);
  const std::string summary = FormatText(
      "{} with maxmemory {}{} and policy {}", settings.dir, FormatSize(resolved.maxmemory),
      settings.maxmemory == 0 ? " (automatic)" : "", settings.eviction.policy.name);
  Cache::CheckAddressSpace(settings.dir, resolved);
  if (command.check_only) {
    std::print("The settings are valid: larderd would serve {}.\n", summary);
    return;
  }

  SetLogLevel(settings.loglevel);
  PrepareSignals();
  RaiseDescriptorLimit();
  // The cache locks the runtime directory, so only the lock holder replaces the control socket.
  Cache cache(settings.dir, resolved);
  LiveSettings live_settings(command.sources, settings, resolved,
                             [&cache](const CacheSettings& next) { cache.Configure(next); });
  const FrontendContext context{cache.engine(), cache.clients(), cache.stats(), live_settings};
  // It adds a source of statistics, so it precedes the front ends that collect them.
  std::optional<upstream::NearCache> near_cache;
  if (upstream) near_cache.emplace(*upstream, cache.TakeUpstreamListener(), context);
  const ControlServer control(settings.dir, tcp, context);
  const resp::Server redis_protocol(context);
  const MetricsServer metrics(settings, cache.stats());
  LogInfo("larderd {} is ready, serving {}", LARDER_VERSION, summary);
  RunSupervisor(cache, live_settings, [&](std::chrono::milliseconds timeout) {
    return cache.CheckLiveness(timeout) && redis_protocol.CheckLiveness(timeout) &&
           (!near_cache || near_cache->CheckLiveness(timeout));
  });
}

}  // namespace
}  // namespace larder

int main(int argc, char** argv) {
  bool may_retry = false;
  try {
    // A write past RLIMIT_FSIZE, to the log for example, then fails with EFBIG.
    (void)std::signal(SIGXFSZ, SIG_IGN);
    larder::ReserveStandardStreams();
    larder::StartLogging();
    if (const auto command = larder::ParseCommandLine(argc, argv)) {
      const larder::Settings settings = command->sources.Load();
      may_retry = !command->check_only;
      larder::RunDaemon(*command, settings);
    }
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    // No loglevel suppresses a fatal error.
    larder::SetLogLevel(larder::LogLevel::kWarning);
    larder::LogError("{}", error.what());
    return may_retry ? larder::PrepareFailureExit() : EXIT_FAILURE;
  }
}
