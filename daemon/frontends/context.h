#pragma once

#include "daemon/clients/client_registry.h"
#include "daemon/config/live_settings.h"
#include "daemon/engine/engine.h"
#include "daemon/stats/stats.h"

namespace larder {

// The dependencies of a front end. All of them outlive it.
struct FrontendContext {
  Engine& engine;
  ClientRegistry& clients;
  StatsRegistry& stats;
  LiveSettings& settings;
};

}  // namespace larder
