#include "daemon/frontends/metrics/metrics_server.h"

#include "daemon/frontends/metrics/families.h"
#include "daemon/log/log.h"
#include "proto/text/format.h"

namespace larder {
namespace {

class CacheCollector final : public prometheus::Collectable {
 public:
  explicit CacheCollector(const StatsRegistry& stats) : stats_(stats) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    std::vector<prometheus::MetricFamily> families = {ToMetricFamily(
        {"version", Stat::Kind::kGauge, std::string(LARDER_VERSION), "The daemon's release"})};
    for (const Stat& stat : stats_.CollectStats()) families.push_back(ToMetricFamily(stat));
    return families;
  }

 private:
  const StatsRegistry& stats_;
};

}  // namespace

MetricsServer::MetricsServer(const Settings& settings, const StatsRegistry& stats)
    : collector_(std::make_shared<CacheCollector>(stats)) {
  if (settings.metrics_port == 0) return;
  const std::string address = FormatText("{}:{}", settings.metrics_bind, settings.metrics_port);
  try {
    // An idle connection occupies a thread for at most request_timeout_ms.
    exposer_.emplace(std::vector<std::string>{"listening_ports", address, "num_threads", "4",
                                              "request_timeout_ms", "2000"});
  } catch (const std::runtime_error&) {
    // The library's message gives no reason.
    throw std::runtime_error(FormatText(
        "cannot serve metrics on {}; choose a free metrics-port and a metrics-bind address of this "
        "host (a port below 1024 needs privileges)",
        address));
  }
  exposer_->RegisterCollectable(collector_);
  LogInfo("serving metrics at http://{}/metrics", address);
}

}  // namespace larder
