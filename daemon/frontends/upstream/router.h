#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "daemon/frontends/upstream/mirrored_entries.h"
#include "daemon/frontends/upstream/upstream_connection.h"

namespace larder::upstream {

// Routes commands to the server that owns their key, and invalidates a server's mirrored entries
// when it loses their slots. A standalone server is treated as a cluster of one node.
//
// A primary that is partitioned together with this host does not know that it has been replaced. A
// failover needs the votes of a majority of the primaries, so a primary's values are served only
// within upstream-max-stale of heartbeats in which a majority reported no failover.
class Router {
 public:
  class Observer {
   public:
    virtual void OnInvalidated(std::string_view key) = 0;
    virtual void OnFlushed() = 0;

   protected:
    ~Observer() = default;
  };

  struct Health {
    std::uint64_t primary_count = 1;
    std::uint64_t up_primary_count = 0;
    std::uint64_t lost_connection_count = 0;
    std::string error_message;
  };

  // `source` is set if it will receive an invalidation for the keys that the commands read.
  using Callback =
      std::move_only_function<void(Outcome outcome, std::optional<SourceId> source) const>;

  Router(net::EventLoop& loop, const Config& config, MirroredEntries& entries, Observer& observer);
  ~Router();

  // Follows redirects, and retries a read whose connection was lost. Calls `done` asynchronously.
  void Send(std::string_view key, CommandPipeline commands, AccessMode access_mode, Callback done);
  // Whether commands are guaranteed to run in the order in which they were sent.
  bool preserves_order() const { return single_server_; }

  // Thread-safe.
  Health GetHealth() const;

 private:
  class Node;
  struct RoutedRequest;

  Node& GetOrCreateNode(const Address& address);
  Node& SelectNode(std::uint16_t slot);
  void SendToNode(const std::shared_ptr<RoutedRequest>& request, Node& node, bool asking);
  void OnOutcome(const std::shared_ptr<RoutedRequest>& request, Node& node, bool asking,
                 Outcome outcome);
  void FollowRedirect(const std::shared_ptr<RoutedRequest>& request, Node& node, Redirect redirect);
  void SetRoute(std::size_t slot, Node* node);
  void UpdateMembers(const Node& node, const ClusterView* view);
  struct SlotOwnerCandidate {
    const ClusterNode* member;
    Node* node;  // Null if the member has no current view.
  };
  std::vector<SlotOwnerCandidate> RankSlotOwners();
  // Gives each slot to its first candidate.
  void RebuildRoutes();
  std::vector<std::string> GetCertificateNames(const Address& address) const;

  // The latest time, up to `node_ms`, at which a majority of primaries had not replaced `node`.
  std::optional<std::int64_t> GetMajorityTimeMs(const Node& node, std::int64_t node_ms) const;
  bool HasRecentMajority(const Node& node) const;
  void RetryDeferredReads();

  void Tick();
  void UpdateHealth();

  net::EventLoop& loop_;
  const Config& config_;
  MirroredEntries& entries_;
  Observer& observer_;
  const Address seed_;
  std::map<Address, std::unique_ptr<Node>> nodes_;
  std::vector<Node*> routes_ = std::vector<Node*>(kHashSlots);  // Null for an unassigned slot.
  bool routes_outdated_ = false;
  std::vector<std::shared_ptr<RoutedRequest>> deferred_reads_;  // They wait for a majority.
  ClusterView members_;  // The latest view, preferring one that has slots.
  bool single_server_ = false;
  std::uint64_t lost_connection_count_ = 0;

  mutable std::mutex health_mutex_;  // The event loop thread locks it only to write.
  Health health_;
};

}  // namespace larder::upstream
