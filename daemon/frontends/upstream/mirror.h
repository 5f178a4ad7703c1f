#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "daemon/frontends/upstream/mirrored_entries.h"
#include "daemon/frontends/upstream/router.h"
#include "daemon/frontends/upstream/translation.h"
#include "daemon/stats/stats.h"

namespace larder::upstream {

// Use only on the event loop thread. Each operation calls `done` once, possibly synchronously.
class Mirror final : private Router::Observer {
 public:
  using Callback = std::move_only_function<void(const Response&) const>;

  Mirror(Engine& engine, net::EventLoop& loop, const Config& config);

  // Concurrent requests for the same `key` share one fetch.
  void Fetch(std::string_view key, Callback done);
  void FetchTtl(std::string_view key, Callback done);
  // Deletes the mirrored entry before calling `done`, so this host's next read sees the write.
  void Write(const Request& write, Callback done);

  bool preserves_order() const { return router_.preserves_order(); }
  const MirrorScope& scope() const { return config_.scope; }

  // Thread-safe.
  void AppendStats(Stats& stats) const;

 private:
  // Stays in pending_fetches_ until `key` may have changed. After that, its reply is valid for the
  // existing `waiters` only, and is not stored.
  struct PendingFetch {
    std::string key;
    std::int64_t started_ms = 0;
    std::vector<Callback> waiters;
  };
  struct Counters {
    std::atomic<std::uint64_t> fetches, shared_fetches, unstored_fetches, writes, invalidations,
        errors;
  };

  void CompleteFetch(const PendingFetch& fetch, Outcome outcome, std::optional<SourceId> source);
  std::optional<Deadline> ComputeEntryDeadline(const PendingFetch& fetch, bool present,
                                               const resp::Value& ttl) const;
  void InvalidateKey(std::string_view key);
  Response CountIfError(Response response);

  void OnInvalidated(std::string_view key) override;
  void OnFlushed() override { pending_fetches_.clear(); }

  const Config& config_;
  Counters counters_;
  MirroredEntries entries_;
  // Each key points into its PendingFetch.
  std::unordered_map<std::string_view, std::shared_ptr<PendingFetch>> pending_fetches_;
  Router router_;
};

}  // namespace larder::upstream
