#include "daemon/cache/cache.h"

#include <sys/socket.h>

#include "daemon/log/log.h"
#include "proto/base/clock.h"
#include "proto/base/unix_socket.h"
#include "proto/ipc/directory.h"
#include "proto/ipc/segment_name.h"

namespace larder {
namespace {

std::unique_ptr<Engine> OpenEngine(const RuntimeDirectory& directory,
                                   const CacheSettings& settings) {
  const std::string name = directory.MigrateSegmentName();
  const auto open = [&] {
    SegmentFile segment = SegmentFile::Open(name, settings.maxmemory, settings.segment_bytes);
    directory.CheckOwnership(segment);
    return std::make_unique<Engine>(std::move(segment), settings.maxmemory, settings.eviction,
                                    settings.mirrored);
  };
  try {
    return open();
  } catch (const CorruptSegmentError& error) {
    LogError("starting empty, because /dev/shm/{} cannot be trusted: {}", name, error.what());
    SegmentFile::Discard(name);
    return open();
  }
}

}  // namespace

void Cache::CheckAddressSpace(const std::filesystem::path& dir, const CacheSettings& settings) {
  SegmentFile::CheckAddressSpace(FindSegmentName(dir), settings.maxmemory);
}

Cache::Cache(const std::filesystem::path& dir, const CacheSettings& settings)
    : runtime_directory_(dir), engine_(OpenEngine(runtime_directory_, settings)) {
  if (settings.mirrored)
    upstream_listener_ = ListenOnSocket(dir / kUpstreamSocketName, SOCK_STREAM);
  // Listen before publishing the instance, so that a client that sees it can connect.
  UniqueFd listener = ListenOnSocket(dir / kDataSocketName, SOCK_SEQPACKET);
  const std::uint64_t instance = runtime_directory_.PublishInstance(engine_->segment());
  ring_server_.emplace(
      std::move(listener), *engine_, clients_,
      ConnectionResources{engine_->segment(), runtime_directory_.read_only_instance_fd(), instance,
                          settings.mirrored},
      settings.groups);
  engine_->StartMaintenance();
  estimator_.emplace(*engine_, clients_,
                     [this](SampleBatch& batch) { ring_server_->CollectSamples(batch); });

  stats_.AddSource([this, started_ns = ReadClockNs()](Stats& stats) {
    engine_->AppendStats(stats);
    clients_.AppendStats(stats);
    estimator_->AppendStats(stats);
    stats.push_back({"uptime_in_seconds", Stat::Kind::kGauge,
                     static_cast<std::uint64_t>((ReadClockNs() - started_ns) / kNsPerSecond),
                     "How long this daemon has run"});
  });
}

Cache::~Cache() {
  runtime_directory_.RemoveSockets();
  estimator_.reset();
  engine_->StopMaintenance();
  ring_server_.reset();
  engine_->LockStore()->SaveHistory();
}

void Cache::Configure(const CacheSettings& settings) {
  engine_->Configure(settings.maxmemory, settings.eviction);
  ring_server_->SetGroups(settings.groups);
}

bool Cache::CheckLiveness(std::chrono::milliseconds timeout) {
  const std::int64_t start_ns = ReadClockNs();
  return ring_server_->CheckLiveness(timeout) &&
         engine_->CheckLiveness(timeout -
                                std::chrono::milliseconds((ReadClockNs() - start_ns) / kNsPerMs));
}

}  // namespace larder
