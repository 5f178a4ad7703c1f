#include "daemon/frontends/upstream/mirror.h"

#include <algorithm>

namespace larder::upstream {
namespace {

// The number of absent keys is unbounded, so their entries must expire even without eviction.
constexpr std::int64_t kMaxAbsentKeyTtlMs = 60'000;

std::string GetStateName(const Router::Health& health) {
  if (health.up_primary_count == health.primary_count && health.error_message.empty()) return "up";
  if (health.up_primary_count != 0) return "degraded";
  return health.error_message.empty() ? "connecting" : "down";
}

}  // namespace

Mirror::Mirror(Engine& engine, net::EventLoop& loop, const Config& config)
    : config_(config), entries_(engine, loop, config), router_(loop, config, entries_, *this) {}

void Mirror::Fetch(std::string_view key, Callback done) {
  const std::int64_t now_ms = entries_.NowMs();
  if (const auto found = pending_fetches_.find(key); found != pending_fetches_.end()) {
    // The reply to an older fetch may be stale, if it was buffered while the daemon was paused.
    if (now_ms - found->second->started_ms < config_.max_stale_ms) {
      ++counters_.shared_fetches;
      return found->second->waiters.push_back(std::move(done));
    }
    pending_fetches_.erase(found);
  }
  // A fetch may have completed since the client's lookup.
  if (const std::optional<MirroredEntries::Value> value = entries_.Find(key)) {
    ++counters_.shared_fetches;
    return done({.status = *value ? Status::kOk : Status::kNotFound, .bytes = *value});
  }
  ++counters_.fetches;
  const auto fetch = std::make_shared<PendingFetch>(PendingFetch{std::string(key), now_ms});
  fetch->waiters.push_back(std::move(done));
  pending_fetches_.emplace(fetch->key, fetch);
  CommandPipeline commands{"GET", key};
  commands.Add({"PTTL", key});
  router_.Send(key, std::move(commands), AccessMode::kRead,
               [this, fetch](Outcome outcome, std::optional<SourceId> source) {
                 CompleteFetch(*fetch, std::move(outcome), source);
               });
}

void Mirror::CompleteFetch(const PendingFetch& fetch, Outcome outcome,
                           std::optional<SourceId> source) {
  const auto found = pending_fetches_.find(fetch.key);
  const bool invalidated = found == pending_fetches_.end() || found->second.get() != &fetch;
  if (!invalidated) pending_fetches_.erase(found);

  const Response response = CountIfError(MakeGetResponse(outcome));
  if (response.error == CallError::kNone) {
    const std::optional<Deadline> deadline =
        ComputeEntryDeadline(fetch, response.status == Status::kOk, outcome->back());
    if (invalidated || !source || !deadline ||
        !entries_.Insert(fetch.key, response.bytes, *source, *deadline)) {
      ++counters_.unstored_fetches;
    }
  }
  for (const Callback& waiter : fetch.waiters) waiter(response);
}

// Measured from the start of `fetch`, so the entry never outlives the upstream key. Returns nullopt
// if the key was created or deleted between GET and PTTL.
std::optional<Deadline> Mirror::ComputeEntryDeadline(const PendingFetch& fetch, bool present,
                                                     const resp::Value& ttl) const {
  if (ttl.type != resp::Type::kInteger || present != (ttl.number >= -1)) return std::nullopt;
  std::int64_t ttl_ms = config_.max_age_ms;
  if (!present) ttl_ms = std::min(ttl_ms, kMaxAbsentKeyTtlMs);
  if (ttl.number >= 0) ttl_ms = std::min(ttl_ms, ttl.number);
  return fetch.started_ms + ttl_ms;
}

void Mirror::FetchTtl(std::string_view key, Callback done) {
  router_.Send(key, {"PTTL", key}, AccessMode::kRead,
               [this, done = std::move(done)](const Outcome& outcome, std::optional<SourceId>) {
                 done(CountIfError(MakeTtlResponse(outcome)));
               });
}

void Mirror::Write(const Request& write, Callback done) {
  std::expected<CommandPipeline, Response> command = MakeWriteCommand(write);
  if (!command) return done(command.error());
  ++counters_.writes;
  router_.Send(write.key, std::move(*command), AccessMode::kWrite,
               [this, header = write.header, key = std::string(write.key), done = std::move(done)](
                   const Outcome& outcome, std::optional<SourceId>) {
                 // Also after an error reply, which may indicate a stale entry.
                 if (outcome || outcome.error().sent) InvalidateKey(key);
                 done(CountIfError(MakeWriteResponse(header, outcome)));
               });
}

void Mirror::OnInvalidated(std::string_view key) {
  ++counters_.invalidations;
  if (config_.scope.ContainsKey(key)) InvalidateKey(key);
}

void Mirror::InvalidateKey(std::string_view key) {
  pending_fetches_.erase(key);
  entries_.Delete(key);
}

Response Mirror::CountIfError(Response response) {
  if (response.error != CallError::kNone) ++counters_.errors;
  return response;
}

void Mirror::AppendStats(Stats& stats) const {
  using enum Stat::Kind;
  const Router::Health health = router_.GetHealth();
  const std::initializer_list<Stat> upstream_stats = {
      {"upstream_address", kGauge, config_.url.FormatAddress(), "The configured upstream server"},
      {"upstream_state", kGauge, GetStateName(health), "connecting, up, degraded or down"},
      {"upstream_problem", kGauge, health.error_message, "Why the upstream is not up"},
      {"upstream_primaries", kGauge, health.primary_count, "Servers that own keys"},
      {"upstream_primaries_up", kGauge, health.up_primary_count, "Primaries that respond"},
      {"upstream_links_lost", kCounter, health.lost_connection_count,
       "Connections lost, each with the copies that it supplied"},
      {"upstream_fetches", kCounter, counters_.fetches.load(), "Keys fetched"},
      {"upstream_shared_fetches", kCounter, counters_.shared_fetches.load(),
       "Misses that another caller's fetch served"},
      {"upstream_unkept_fetches", kCounter, counters_.unstored_fetches.load(),
       "Fetches not stored: invalidated, in a migrating slot, or out of memory"},
      {"upstream_writes", kCounter, counters_.writes.load(), "Writes forwarded to the upstream"},
      {"upstream_invalidations", kCounter, counters_.invalidations.load(),
       "Keys that the upstream reported changed"},
      {"upstream_errors", kCounter, counters_.errors.load(), "Fetches and writes that failed"},
  };
  stats.insert(stats.end(), upstream_stats);
}

}  // namespace larder::upstream
