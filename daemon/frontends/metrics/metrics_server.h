#pragma once

#include <prometheus/exposer.h>

#include <memory>
#include <optional>

#include "daemon/config/settings.h"
#include "daemon/stats/stats.h"

namespace larder {

// Serves the stats to Prometheus at /metrics, unless metrics-port is 0.
class MetricsServer {
 public:
  // Throws std::runtime_error if it cannot listen.
  MetricsServer(const Settings& settings, const StatsRegistry& stats);

 private:
  std::shared_ptr<prometheus::Collectable> collector_;
  std::optional<prometheus::Exposer> exposer_;
};

}  // namespace larder
