// The main thread's work: signals, and reports to the service manager.
#pragma once

#include <chrono>
#include <functional>

#include "daemon/cache/cache.h"
#include "daemon/config/live_settings.h"

namespace larder {

// Blocks the signals that RunSupervisor handles. Call before starting any thread.
void PrepareSignals();

// For a failure that depends on the state of the host, such as a port in use or an unknown group.
// Returns the exit status. Under systemd it first waits, and the status makes the unit retry.
int PrepareFailureExit();

// Whether the threads that serve clients each make progress within `timeout`.
using LivenessCheck = std::function<bool(std::chrono::milliseconds timeout)>;

// Reports readiness, then status and liveness, and reloads on SIGHUP. Returns on SIGTERM or SIGINT.
void RunSupervisor(Cache& cache, LiveSettings& settings, const LivenessCheck& check_liveness);

}  // namespace larder
