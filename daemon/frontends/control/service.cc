#include "daemon/frontends/control/service.h"

#include "daemon/config/error.h"
#include "daemon/config/host_limits.h"
#include "daemon/engine/key_sample.h"
#include "daemon/frontends/control/authorization.h"
#include "daemon/log/log.h"
#include "proto/text/format.h"
#include "proto/text/glob_prefix.h"

namespace larder {
namespace {

using grpc::StatusCode;
using std::chrono::milliseconds;

constexpr milliseconds kDefaultWatchInterval(1000);
constexpr milliseconds kMinWatchInterval(10);
// gRPC does not wake a synchronous handler on cancellation, so the handler polls.
constexpr milliseconds kCancellationCheckInterval(1000);

constexpr int kDefaultSampledKeys = 10;
constexpr int kMaxSampledKeys = 100;

template <typename Number>
std::span<const Number> ToSpan(const google::protobuf::RepeatedField<Number>& numbers) {
  return {numbers.data(), static_cast<std::size_t>(numbers.size())};
}

void FillMessage(const Setting& setting, const Settings& settings, v1::Setting& message) {
  message.set_name(std::string(setting.name));
  message.set_value(setting.RedactValue(setting.GetValue(settings)));
  message.set_default_value(setting.GetDefaultValue());
  message.set_help(std::string(setting.help));
  message.set_live(setting.live());
}

v1::Stat::Kind ToProtoKind(const Stat& stat) {
  switch (stat.kind) {
    case Stat::Kind::kBytes:
      return v1::Stat::KIND_BYTES;
    case Stat::Kind::kGauge:
      return v1::Stat::KIND_GAUGE;
    case Stat::Kind::kCounter:
      return v1::Stat::KIND_COUNTER;
  }
  return v1::Stat::KIND_UNSPECIFIED;
}

void FillMessage(const Stat& stat, v1::Stat& message) {
  message.set_name(std::string(stat.name));
  message.set_kind(ToProtoKind(stat));
  message.set_help(std::string(stat.help));
  if (const auto* integer = std::get_if<std::uint64_t>(&stat.value)) message.set_integer(*integer);
  if (const auto* real = std::get_if<double>(&stat.value)) message.set_real(*real);
  if (const auto* text = std::get_if<std::string>(&stat.value)) message.set_text(*text);
  if (!stat.samples) return;
  for (const Histogram::Bucket& bucket : stat.samples->buckets()) {
    v1::Stat::Bucket& added = *message.add_buckets();
    added.set_upper_bound(bucket.upper_bound);
    added.set_count(bucket.count);
  }
}

void FillMessage(const KeyInfo& key, v1::InspectKeyResponse& message) {
  message.set_value_bytes(key.value_bytes);
  message.set_memory_bytes(key.memory_bytes);
  if (key.ttl) message.set_ttl_ms(key.ttl->count());
  if (key.idle) message.set_idle_ms(key.idle->count());
  if (key.frequency) message.set_frequency(*key.frequency);
}

void FillMessage(const SampledKey& key, v1::SampledKey& message) {
  message.set_id(key.hash);
  message.set_prefix(key.prefix);
  message.set_key_bytes(key.key_bytes);
  FillMessage(key.info, *message.mutable_entry());
}

void FillMessage(const ClientInfo& client, v1::Client& message) {
  message.set_id(client.id);
  message.set_pid(client.peer.pid);
  message.set_uid(client.peer.uid);
  message.set_may_write(client.may_write);
  message.set_connected_seconds(client.connected_for.count());
  message.set_hits(client.hits);
  message.set_misses(client.misses);
  message.set_writes(client.writes);
}

class ControlService final : public v1::Control::Service {
 public:
  ControlService(const FrontendContext& context, std::shared_future<void> streams_ended)
      : context_(context), streams_ended_(std::move(streams_ended)) {}

  grpc::Status GetConfig(grpc::ServerContext* call, const v1::GetConfigRequest* request,
                         v1::GetConfigResponse* response) override {
    return RunAuthorized(*call, Permission::kRead, [&](const std::string& /*caller_name*/) {
      const Settings settings = context_.settings.Get();
      if (request->names().empty()) {
        for (const Setting& setting : GetAllSettings())
          FillMessage(setting, settings, *response->add_settings());
      }
      for (const std::string& name : request->names()) {
        FillMessage(GetSetting(name), settings, *response->add_settings());
      }
      return grpc::Status::OK;
    });
  }

  grpc::Status SetConfig(grpc::ServerContext* call, const v1::SetConfigRequest* request,
                         v1::SetConfigResponse* response) override {
    return RunAuthorized(*call, Permission::kAdmin, [&](const std::string& caller_name) {
      std::vector<Assignment> changes;
      for (const auto& [name, value] : request->settings()) changes.push_back({name, value});
      std::ranges::sort(changes, {}, &Assignment::name);  // A Protobuf map has no stable order.
      const Settings settings = context_.settings.Set(changes, caller_name);
      for (const Assignment& change : changes) {
        FillMessage(GetSetting(change.name), settings, *response->add_settings());
      }
      return grpc::Status::OK;
    });
  }

  grpc::Status SaveConfig(grpc::ServerContext* call, const v1::SaveConfigRequest* /*request*/,
                          v1::SaveConfigResponse* response) override {
    return RunAuthorized(*call, Permission::kAdmin,
                         [&](const std::string& caller_name) -> grpc::Status {
                           try {
                             response->set_path(context_.settings.Save(caller_name).string());
                             return grpc::Status::OK;
                           } catch (const ConfigError& error) {
                             // A syntax error is in the config file, so the status is never
                             // INVALID_ARGUMENT.
                             return {StatusCode::FAILED_PRECONDITION, error.what()};
                           }
                         });
  }

  grpc::Status GetStats(grpc::ServerContext* call, const v1::GetStatsRequest* /*request*/,
                        v1::StatsResponse* response) override {
    return RunAuthorized(*call, Permission::kRead, [&](const std::string& /*caller_name*/) {
      for (const Stat& stat : context_.stats.CollectStats())
        FillMessage(stat, *response->add_stats());
      return grpc::Status::OK;
    });
  }

  grpc::Status WatchStats(grpc::ServerContext* call, const v1::WatchStatsRequest* request,
                          grpc::ServerWriter<v1::StatsResponse>* stream) override {
    const milliseconds interval =
        request->interval_ms() == 0 ? kDefaultWatchInterval : milliseconds(request->interval_ms());
    if (interval < kMinWatchInterval) {
      return {StatusCode::INVALID_ARGUMENT,
              FormatText("interval_ms cannot be {}; use at least {}", interval.count(),
                         kMinWatchInterval.count())};
    }
    while (true) {
      // GetStats checks the permission each time, so the stream ends when it is revoked.
      v1::StatsResponse response;
      if (grpc::Status status = GetStats(call, nullptr, &response); !status.ok()) return status;
      if (!stream->Write(response) || !PauseStream(*call, interval)) {
        return {StatusCode::UNAVAILABLE, "the daemon is stopping"};
      }
    }
  }

  grpc::Status InspectKey(grpc::ServerContext* call, const v1::InspectKeyRequest* request,
                          v1::InspectKeyResponse* response) override {
    return RunAuthorized(
        *call, Permission::kRead, [&](const std::string& /*caller_name*/) -> grpc::Status {
          const std::optional<KeyInfo> key = context_.engine.InspectKey(request->key());
          if (!key)
            return {StatusCode::NOT_FOUND, "there is no key " + QuoteExcerpt(request->key())};
          FillMessage(*key, *response);
          return grpc::Status::OK;
        });
  }

  grpc::Status SampleKeys(grpc::ServerContext* call, const v1::SampleKeysRequest* request,
                          v1::SampleKeysResponse* response) override {
    return RunAuthorized(
        *call, Permission::kRead, [&](const std::string& /*caller_name*/) -> grpc::Status {
          if (request->count() > kMaxSampledKeys ||
              request->favourites_size() > 2 * kMaxSampledKeys) {
            return {StatusCode::INVALID_ARGUMENT,
                    FormatText("request at most {} keys, with at most {} favourites",
                               kMaxSampledKeys, 2 * kMaxSampledKeys)};
          }
          const KeySample sample =
              larder::SampleKeys(context_.engine, request->cursor(), ToSpan(request->favourites()),
                                 request->count() == 0 ? kDefaultSampledKeys : request->count());
          for (const SampledKey& key : sample.hottest) FillMessage(key, *response->add_hottest());
          for (const SampledKey& key : sample.largest) FillMessage(key, *response->add_largest());
          response->set_examined_keys(sample.examined_count);
          response->set_cursor(sample.cursor);
          return grpc::Status::OK;
        });
  }

  grpc::Status DecodeHistory(grpc::ServerContext* call, const v1::DecodeHistoryRequest* request,
                             v1::DecodeHistoryResponse* response) override {
    return RunAuthorized(*call, Permission::kRead, [&](const std::string& /*caller_name*/) {
      const DecodedHistory history =
          larder::DecodeHistory(context_.engine, ToSpan(request->words()));
      response->mutable_idle_ms()->Add(history.idle_ms.begin(), history.idle_ms.end());
      response->mutable_frequencies()->Add(history.frequencies.begin(), history.frequencies.end());
      return grpc::Status::OK;
    });
  }

  grpc::Status DescribeHost(grpc::ServerContext* call, const v1::DescribeHostRequest* /*request*/,
                            v1::DescribeHostResponse* response) override {
    return RunAuthorized(*call, Permission::kRead, [&](const std::string& /*caller_name*/) {
      const HostLimits host = ReadHostLimits(context_.settings.Get().dir);
      response->set_version(LARDER_VERSION);
      if (host.shm_size) response->set_shm_bytes(*host.shm_size);
      if (host.cgroup && *host.cgroup < host.ram) response->set_cgroup_bytes(*host.cgroup);
      response->set_ram_bytes(host.ram);
      try {
        CheckMaxmemoryFits(context_.engine.maxmemory(), host, "");
      } catch (const ConfigError& error) {
        response->set_shortage(error.what());
      }
      return grpc::Status::OK;
    });
  }

  grpc::Status CheckAccess(grpc::ServerContext* call, const v1::CheckAccessRequest* request,
                           v1::CheckAccessResponse* response) override {
    return RunAuthorized(*call, Permission::kRead, [&](const std::string& /*caller_name*/) {
      const AccessGroups groups = context_.settings.GetGroups();
      const Peer peer{.uid = request->uid(),
                      .groups = {request->groups().begin(), request->groups().end()}};
      const auto describe_denial = [&](Permission required) {
        return GetPermission(peer, groups) < required
                   ? DescribePermissionDenial(peer, required, groups)
                   : "";
      };
      response->set_read_refusal(describe_denial(Permission::kRead));
      response->set_write_refusal(describe_denial(Permission::kWrite));
      return grpc::Status::OK;
    });
  }

  grpc::Status ListClients(grpc::ServerContext* call, const v1::ListClientsRequest* /*request*/,
                           v1::ListClientsResponse* response) override {
    return RunAuthorized(*call, Permission::kAdmin, [&](const std::string& /*caller_name*/) {
      for (const ClientInfo& client : context_.clients.ListClients())
        FillMessage(client, *response->add_clients());
      return grpc::Status::OK;
    });
  }

  grpc::Status Flush(grpc::ServerContext* call, const v1::FlushRequest* request,
                     v1::FlushResponse* response) override {
    return RunAuthorized(
        *call, Permission::kAdmin, [&](const std::string& caller_name) -> grpc::Status {
          const std::string& prefix = request->prefix();
          response->set_deleted_keys(context_.engine.DeleteKeys({prefix}));
          if (response->deleted_keys() == 0 && prefix.contains('*')) {
            return {StatusCode::INVALID_ARGUMENT, DescribeGlobPrefix(prefix)};
          }
          LogInfo("{} flushed {} ({} deleted)", caller_name,
                  prefix.empty() ? "every key" : "the keys that start with " + QuoteExcerpt(prefix),
                  response->deleted_keys());
          return grpc::Status::OK;
        });
  }

 private:
  // Runs `action` if the caller has the `required` permission. Converts exceptions to a status.
  grpc::Status RunAuthorized(
      const grpc::ServerContext& call, Permission required,
      const std::function<grpc::Status(const std::string& caller_name)>& action) {
    try {
      std::string caller_name;
      const grpc::Status status =
          AuthorizeCall(call, required, context_.settings.GetGroups(), caller_name);
      return status.ok() ? action(caller_name) : status;
    } catch (const ConfigError& error) {
      const bool invalid = error.kind() == ConfigError::Kind::kInvalid;
      return {invalid ? StatusCode::INVALID_ARGUMENT : StatusCode::FAILED_PRECONDITION,
              error.what()};
    } catch (const std::exception& error) {
      LogError("a control call failed: {}", error.what());
      return {StatusCode::INTERNAL, error.what()};
    }
  }

  // Waits for `interval`. Returns false if the call is cancelled or `streams_ended_` is ready.
  bool PauseStream(const grpc::ServerContext& call, milliseconds interval) {
    for (milliseconds remaining = interval; remaining.count() > 0;
         remaining -= kCancellationCheckInterval) {
      if (call.IsCancelled()) return false;
      const milliseconds pause = std::min(remaining, kCancellationCheckInterval);
      if (streams_ended_.wait_for(pause) == std::future_status::ready) return false;
    }
    return true;
  }

  const FrontendContext context_;
  const std::shared_future<void> streams_ended_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeControlService(const FrontendContext& context,
                                                  std::shared_future<void> streams_ended) {
  return std::make_unique<ControlService>(context, std::move(streams_ended));
}

}  // namespace larder
