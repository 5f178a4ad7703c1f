#include "daemon/server/supervisor.h"

#include <sysexits.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "daemon/log/log.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr milliseconds kStatusInterval(2000);

sigset_t GetHandledSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, signal);
  return signals;
}

// Returns the signal, or a negative value after `timeout`.
int WaitForSignal(milliseconds timeout) {
  const sigset_t signals = GetHandledSignals();
  const timespec duration{.tv_sec = timeout.count() / 1000,
                          .tv_nsec = timeout.count() % 1000 * 1'000'000};
  return ::sigtimedwait(&signals, nullptr, &duration);
}

// Does nothing without a service manager.
void NotifyServiceManager(const std::string& message) { ::sd_notify(0, message.c_str()); }

std::optional<milliseconds> GetWatchdogTimeout() {
  std::uint64_t timeout = 0;
  if (::sd_watchdog_enabled(0, &timeout) <= 0) return std::nullopt;
  return std::chrono::ceil<milliseconds>(microseconds(timeout));
}

std::string SummarizeStats(const Stats& stats) {
  const auto hits = static_cast<double>(GetStatValue(stats, "keyspace_hits"));
  const double reads = hits + static_cast<double>(GetStatValue(stats, "keyspace_misses"));
  return FormatText(
      "keys {}, memory {} of {}, {}", GetStatValue(stats, "keys"),
      FormatSize(GetStatValue(stats, "used_memory")), FormatSize(GetStatValue(stats, "maxmemory")),
      reads == 0 ? "no reads yet" : FormatText("hit ratio {:.1f}%", 100 * hits / reads));
}

class Supervisor {
 public:
  Supervisor(Cache& cache, LiveSettings& settings, const LivenessCheck& check_liveness)
      : cache_(cache), settings_(settings), check_liveness_(check_liveness) {}

  void Run() {
    NotifyServiceManager("READY=1\n" + FormatStatus());
    while (true) {
      const int signal = WaitForSignal(interval_);
      if (signal == SIGTERM || signal == SIGINT) {
        LogInfo("stopping on SIG{}; the entries stay for the next daemon", ::sigabbrev_np(signal));
        NotifyServiceManager("STOPPING=1");
        return;
      }
      if (cache_.runtime_directory().IsReplaced()) {
        LogError(
            "stopping: the runtime directory was removed, and another larderd serves its path");
        return;
      }
      if (signal == SIGHUP) ReloadSettings();
      ReportStatus();
    }
  }

 private:
  std::string FormatStatus() {
    return "STATUS=" + SummarizeStats(cache_.stats().CollectStats()) + reload_failure_;
  }

  void ReportStatus() {
    // Check liveness first: collecting stats from a hung cache would block this thread too.
    const milliseconds timeout = watchdog_timeout_ ? *watchdog_timeout_ / 2 : kStatusInterval;
    if (!check_liveness_(timeout)) {
      LogError("the cache has made no progress for {} ms", timeout.count());
      NotifyServiceManager("STATUS=not responding");
      return;
    }
    NotifyServiceManager(watchdog_timeout_ ? "WATCHDOG=1\n" + FormatStatus() : FormatStatus());
  }

  void ReloadSettings() {
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    NotifyServiceManager(
        FormatText("RELOADING=1\nMONOTONIC_USEC={}", duration_cast<microseconds>(now).count()));
    try {
      settings_.Reload();
      reload_failure_.clear();
      LogInfo("reloaded the settings");
    } catch (const std::exception& error) {
      reload_failure_ = FormatText("; reload failed: {}", error.what());
      LogError("reload failed, so the running settings stay: {}", error.what());
    }
    NotifyServiceManager("READY=1\n" + FormatStatus());
  }

  Cache& cache_;
  LiveSettings& settings_;
  const LivenessCheck& check_liveness_;
  const std::optional<milliseconds> watchdog_timeout_ = GetWatchdogTimeout();
  const milliseconds interval_ =
      watchdog_timeout_ ? std::min(kStatusInterval, *watchdog_timeout_ / 4) : kStatusInterval;
  std::string reload_failure_;  // Shown in the status until a reload succeeds.
};

}  // namespace

void PrepareSignals() {
  const sigset_t signals = GetHandledSignals();
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
}

int PrepareFailureExit() {
  constexpr milliseconds kRetryDelay(3000);
  const char* service_pid = std::getenv("SYSTEMD_EXEC_PID");
  if (service_pid == nullptr || service_pid != std::to_string(::getpid())) return EXIT_FAILURE;
  // RestartSec= would also delay the restart after a crash, and StartLimitBurst= ends fast retries.
  PrepareSignals();
  WaitForSignal(kRetryDelay);
  return EX_TEMPFAIL;
}

void RunSupervisor(Cache& cache, LiveSettings& settings, const LivenessCheck& check_liveness) {
  Supervisor(cache, settings, check_liveness).Run();
}

}  // namespace larder
