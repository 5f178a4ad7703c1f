#include "daemon/frontends/upstream/router.h"

#include <algorithm>
#include <ranges>

#include "proto/text/format.h"

namespace larder::upstream {
namespace {

constexpr int kMaxRedirects = 8;
// Idle timeout of a connection to a node without slots, such as one that is importing its first.
constexpr std::int64_t kIdleConnectionTimeoutMs = 5000;

}  // namespace

struct Router::RoutedRequest {
  std::uint16_t slot;
  CommandPipeline commands;
  AccessMode access_mode;
  Callback done;
  bool may_retry = access_mode == AccessMode::kRead;
  int redirect_count = 0;
  std::optional<std::int64_t> first_deferred_ms;
};

class Router::Node final : private UpstreamConnection::Observer {
 public:
  Node(Router& router, Address node_address, const net::Endpoint& endpoint)
      : address(std::move(node_address)),
        last_used_ms(router.entries_.NowMs()),
        router_(router),
        connection_(router.loop_, router.config_, endpoint, *this) {}
  ~Node() { ReleaseSource(); }

  UpstreamConnection& connection() { return connection_; }

  std::optional<SourceId> FindSource(std::uint16_t slot) const {
    return trusted_slots_[slot] ? source_ : std::nullopt;
  }

  void InvalidateSlot(std::size_t slot) {
    if (!trusted_slots_[slot]) return;
    trusted_slots_.reset(slot);
    if (source_) router_.entries_.InvalidateEntries(*source_, HashSlots().set(slot));
  }

  // Advances the deadline of the node's entries as far as its heartbeat and the majority's allow.
  void ConfirmEntries() {
    const std::optional<std::int64_t> majority_ms = router_.GetMajorityTimeMs(*this, heartbeat_ms);
    if (!majority_ms || majority_ms < confirmed_ms) return;
    confirmed_ms = majority_ms;
    if (source_) router_.entries_.ConfirmSource(*source_, *majority_ms);
  }

  void ExpireView() {
    if (std::exchange(has_current_view, false)) router_.routes_outdated_ = true;
  }

  const Address address;
  std::size_t routed_slot_count = 0;
  std::int64_t last_used_ms;

  std::optional<ClusterView> view;  // From this connection's last heartbeat, in a cluster.
  bool has_current_view = false;    // The connection has been up since `view` arrived.
  bool is_voter = false;            // It has slots. Set for only one Node per server.
  std::int64_t heartbeat_ms = 0;
  std::optional<std::int64_t> confirmed_ms;

 private:
  std::int64_t NowMs() const override { return router_.entries_.NowMs(); }
  void OnInvalidated(std::string_view key) override { router_.observer_.OnInvalidated(key); }

  void OnFlushed() override {
    if (source_) router_.entries_.InvalidateAllEntries(*source_);
    router_.observer_.OnFlushed();
  }

  void OnHeartbeat(std::int64_t sent_ms, const ClusterView* new_view) override {
    router_.UpdateMembers(*this, new_view);
    router_.single_server_ = new_view == nullptr;
    heartbeat_ms = sent_ms;
    if (new_view != nullptr) {
      if (!has_current_view || view->nodes != new_view->nodes) router_.routes_outdated_ = true;
      view = *new_view;
      has_current_view = true;
      if (router_.routes_outdated_) router_.RebuildRoutes();
    }
    HashSlots trusted;
    for (std::size_t slot = 0; slot < kHashSlots; ++slot) {
      if (!view) router_.SetRoute(slot, this);
      trusted[slot] =
          router_.routes_[slot] == this && (!view || (view->stable_slots[slot] && !view->isolated));
    }
    if (!source_ && trusted.any()) source_ = router_.entries_.AddSource();
    if (source_) router_.entries_.InvalidateEntries(*source_, trusted_slots_ & ~trusted);
    trusted_slots_ = trusted;
    ConfirmEntries();

    // This heartbeat may complete the majority that another node lacked at its own.
    const std::int64_t overdue_ms = sent_ms - router_.config_.max_stale_ms / 2;
    for (const auto& node : router_.nodes_ | std::views::values) {
      if (node->has_current_view && node->confirmed_ms < overdue_ms) node->ConfirmEntries();
    }
    router_.RetryDeferredReads();
  }

  void OnDisconnected() override {
    ++router_.lost_connection_count_;
    ExpireView();
    view.reset();
    confirmed_ms.reset();
    ReleaseSource();
  }

  void ReleaseSource() {
    if (source_) router_.entries_.RemoveSource(*source_);
    source_.reset();
    trusted_slots_.reset();
  }

  Router& router_;
  std::optional<SourceId> source_;
  // The slots that both `view` and the routes assign to this node. Only their keys are mirrored.
  HashSlots trusted_slots_;
  UpstreamConnection connection_;
};

Router::Router(net::EventLoop& loop, const Config& config, MirroredEntries& entries,
               Observer& observer)
    : loop_(loop),
      config_(config),
      entries_(entries),
      observer_(observer),
      seed_{config.url.host, config.url.port} {
  GetOrCreateNode(seed_);
  loop_.SchedulePeriodicTask(UpstreamConnection::GetTickIntervalMs(config), [this] { Tick(); });
}

Router::~Router() = default;

Router::Node& Router::GetOrCreateNode(const Address& address) {
  if (const auto found = nodes_.find(address); found != nodes_.end()) return *found->second;
  net::Endpoint endpoint{.socket_path = address == seed_ ? config_.url.socket_path : "",
                         .host = address.host,
                         .port = address.port,
                         .tls = config_.tls,
                         .certificate_names = GetCertificateNames(address)};
  auto node = std::make_unique<Node>(*this, address, endpoint);
  return *nodes_.emplace(address, std::move(node)).first->second;
}

std::vector<std::string> Router::GetCertificateNames(const Address& address) const {
  std::vector<std::string> names = {address.host};
  for (const ClusterNode& member : members_.nodes) {
    if (member.address == address && !member.hostname.empty()) names.push_back(member.hostname);
  }
  names.push_back(seed_.host);
  return names;
}

Router::Node& Router::SelectNode(std::uint16_t slot) {
  if (routes_[slot] != nullptr) return *routes_[slot];
  for (const auto& [address, node] : nodes_) {
    if (node->connection().is_up()) return *node;
  }
  return GetOrCreateNode(seed_);
}

void Router::Send(std::string_view key, CommandPipeline commands, AccessMode access_mode,
                  Callback done) {
  const auto request = std::make_shared<RoutedRequest>(
      RoutedRequest{ComputeHashSlot(key), std::move(commands), access_mode, std::move(done)});
  SendToNode(request, SelectNode(request->slot), false);
}

// ASKING applies only to the first command, whose reply determines the result.
void Router::SendToNode(const std::shared_ptr<RoutedRequest>& request, Node& node, bool asking) {
  node.last_used_ms = entries_.NowMs();
  if (asking) node.connection().Send({"ASKING"}, [](const Outcome&) {}, request->access_mode);
  node.connection().Send(
      request->commands,
      [this, request, &node, asking](Outcome outcome) {
        OnOutcome(request, node, asking, std::move(outcome));
      },
      request->access_mode);
}

void Router::OnOutcome(const std::shared_ptr<RoutedRequest>& request, Node& node, bool asking,
                       Outcome outcome) {
  if (!outcome) {
    UpdateHealth();
    if (outcome.error().sent && std::exchange(request->may_retry, false)) {
      return SendToNode(request, SelectNode(request->slot), false);
    }
    return request->done(std::move(outcome), std::nullopt);
  }
  const resp::Value& reply = outcome->front();
  if (reply.type == resp::Type::kError) {
    if (std::optional<Redirect> redirect = ParseRedirect(reply.text, node.address.host)) {
      return FollowRedirect(request, node, std::move(*redirect));
    }
  } else if (request->access_mode == AccessMode::kRead && !HasRecentMajority(node)) {
    if (!request->first_deferred_ms) request->first_deferred_ms = entries_.NowMs();
    deferred_reads_.push_back(request);
    return;
  }
  request->done(std::move(outcome), asking ? std::nullopt : node.FindSource(request->slot));
}

void Router::FollowRedirect(const std::shared_ptr<RoutedRequest>& request, Node& node,
                            Redirect redirect) {
  if (++request->redirect_count > kMaxRedirects) {
    const std::string message = FormatText(
        "the upstream's nodes disagree about slot {}; try again, or run redis-cli --cluster check",
        request->slot);
    return request->done(std::unexpected(Failure{message}), std::nullopt);
  }
  node.InvalidateSlot(request->slot);
  if (redirect.address.host == kMissingHostname) {
    const ClusterNode* target = node.view ? node.view->FindRedirectTarget(request->slot) : nullptr;
    if (target == nullptr) {
      node.connection().RequestHeartbeat();
      return SendToNode(request, node, false);
    }
    redirect.address = target->address;
  }
  Node& next_node = GetOrCreateNode(redirect.address);
  if (redirect.is_permanent) {
    SetRoute(request->slot, &next_node);
    routes_outdated_ = true;
  }
  SendToNode(request, next_node, !redirect.is_permanent);
}

void Router::SetRoute(std::size_t slot, Node* node) {
  Node* const previous = std::exchange(routes_[slot], node);
  if (previous == node) return;
  if (node != nullptr) ++node->routed_slot_count;
  if (previous == nullptr) return;
  --previous->routed_slot_count;
  previous->InvalidateSlot(slot);
}

// Only the server in the URL defines the upstream. Another address may have been reassigned to an
// unrelated server, whose keys must not be served.
void Router::UpdateMembers(const Node& node, const ClusterView* view) {
  const auto is_member = [this](const ClusterNode& listed) {
    return std::ranges::contains(members_.nodes, listed.id, &ClusterNode::id);
  };
  if (node.address != seed_ && (view == nullptr || std::ranges::none_of(view->nodes, is_member))) {
    throw std::runtime_error("it is not a member of the cluster; run redis-cli --cluster check");
  }
  if (view == nullptr) {
    members_ = {};
  } else if (view->primary_count != 0 || members_.primary_count == 0) {
    members_ = *view;
  }
}

// Returns the primaries in the current views, highest epoch first. Earlier views do not count:
// CLUSTER ADDSLOTS and SETSLOT can assign a slot to a node with a lower epoch.
std::vector<Router::SlotOwnerCandidate> Router::RankSlotOwners() {
  // Several addresses can lead to one server. The seed's may be that of a load balancer.
  const auto get_rank = [this](const Node& node) {
    return std::pair(node.address != seed_, node.routed_slot_count);
  };
  std::map<std::string_view, Node*> nodes_by_id;
  for (const auto& [address, node] : nodes_) {
    node->connection().SetCertificateNames(GetCertificateNames(address));
    node->is_voter = false;
    if (!node->has_current_view) continue;
    Node*& chosen = nodes_by_id[node->view->self().id];
    if (chosen == nullptr || get_rank(*node) > get_rank(*chosen)) chosen = node.get();
  }

  std::vector<SlotOwnerCandidate> claims;
  for (const auto& [id, reporter] : nodes_by_id) {
    reporter->is_voter = !reporter->view->self().slots.empty();
    for (const ClusterNode& member : reporter->view->nodes) {
      if (member.slots.empty()) continue;
      const auto found = nodes_by_id.find(member.id);
      Node* const node = found == nodes_by_id.end() ? nullptr : found->second;
      // A node's own view of its slots overrides the others', unless theirs has a later epoch.
      if (node == nullptr || node == reporter || node->view->self().epoch < member.epoch) {
        claims.push_back({&member, node});
      }
    }
  }
  std::ranges::stable_sort(claims, std::greater(), [](const SlotOwnerCandidate& claim) {
    return std::pair(claim.member->epoch, claim.node != nullptr);
  });
  return claims;
}

void Router::RebuildRoutes() {
  routes_outdated_ = false;
  HashSlots assigned;
  for (auto [member, node] : RankSlotOwners()) {
    if (node != nullptr && node->address == seed_) node = nullptr;
    for (const auto [first, last] : member->slots) {
      for (std::size_t slot = first; slot <= last; ++slot) {
        if (assigned[slot]) continue;
        assigned.set(slot);
        if (node == nullptr) node = &GetOrCreateNode(member->address);
        SetRoute(slot, node);
      }
    }
  }
  for (std::size_t slot = 0; slot < kHashSlots; ++slot) {
    if (!assigned[slot]) SetRoute(slot, nullptr);
  }
}

std::optional<std::int64_t> Router::GetMajorityTimeMs(const Node& node,
                                                      std::int64_t node_ms) const {
  if (!node.view) return node_ms;
  const ClusterNode& self = node.view->self();
  std::vector<std::int64_t> times_ms;
  if (!self.slots.empty()) times_ms.push_back(node_ms);
  for (const auto& voter : nodes_ | std::views::values) {
    if (voter->is_voter && voter->has_current_view && voter->view->self().id != self.id &&
        !std::ranges::contains(voter->view->replaceable_ids, self.id)) {
      times_ms.push_back(voter->heartbeat_ms);
    }
  }
  if (times_ms.size() < node.view->majority_count()) return std::nullopt;
  std::ranges::sort(times_ms, std::greater());
  return std::min(node_ms, times_ms[node.view->majority_count() - 1]);
}

bool Router::HasRecentMajority(const Node& node) const {
  const std::int64_t now_ms = entries_.NowMs();
  const std::int64_t expired_ms = now_ms - config_.max_stale_ms;
  return node.confirmed_ms > expired_ms || GetMajorityTimeMs(node, now_ms) > expired_ms;
}

void Router::RetryDeferredReads() {
  if (deferred_reads_.empty()) return;
  const std::size_t candidate_count = std::ranges::count_if(nodes_, [](const auto& entry) {
    return entry.second->routed_slot_count != 0 && !entry.second->connection().is_failing();
  });
  for (const std::shared_ptr<RoutedRequest>& request : std::exchange(deferred_reads_, {})) {
    Node& node = SelectNode(request->slot);
    const bool timed_out = entries_.NowMs() - *request->first_deferred_ms >= config_.timeout_ms;
    if (!timed_out && HasRecentMajority(node)) {
      SendToNode(request, node, false);
    } else if (!timed_out && candidate_count >= node.view->majority_count()) {
      deferred_reads_.push_back(request);
    } else {
      const std::string message = FormatText(
          "a majority of the cluster's primaries has not confirmed the upstream {} within "
          "upstream-max-stale, so it may have been replaced; check this host's network path to "
          "every primary",
          node.connection().name());
      request->done(std::unexpected(Failure{message}), std::nullopt);
    }
  }
}

void Router::Tick() {
  const std::int64_t now_ms = entries_.NowMs();
  // The other nodes' heartbeats report a lost primary's successor, or an unassigned slot's owner.
  const bool fast_heartbeats =
      health_.up_primary_count < health_.primary_count || std::ranges::contains(routes_, nullptr);
  bool any_up = false;
  for (const auto& [address, node] : nodes_) {
    node->connection().Tick(fast_heartbeats);
    if (!node->connection().is_up()) node->ExpireView();
    any_up =
        any_up || (node->connection().is_up() && (!node->view || node->view->primary_count != 0));
  }
  if (!any_up) {
    // Any member can report the current slot assignment.
    GetOrCreateNode(seed_).last_used_ms = now_ms;
    for (const ClusterNode& member : members_.nodes)
      GetOrCreateNode(member.address).last_used_ms = now_ms;
  }
  RetryDeferredReads();
  const std::size_t erased_count = std::erase_if(nodes_, [now_ms](const auto& entry) {
    Node& node = *entry.second;
    return node.routed_slot_count == 0 && node.connection().is_idle() &&
           now_ms - node.last_used_ms > kIdleConnectionTimeoutMs;
  });
  if (erased_count != 0) routes_outdated_ = true;
  UpdateHealth();
}

void Router::UpdateHealth() {
  Health health{.primary_count = 0, .lost_connection_count = lost_connection_count_};
  for (const auto& [address, node] : nodes_) {
    if (node->routed_slot_count == 0) continue;
    ++health.primary_count;
    if (node->connection().is_up()) ++health.up_primary_count;
    if (health.error_message.empty()) health.error_message = node->connection().error_message();
  }
  if (health.primary_count == 0) {
    UpstreamConnection& seed = GetOrCreateNode(seed_).connection();
    health.primary_count = 1;
    health.error_message = !seed.is_up()
                               ? seed.error_message()
                               : "the upstream cluster serves no slots; create it with redis-cli "
                                 "--cluster create";
  }
  const std::lock_guard lock(health_mutex_);
  health_ = std::move(health);
}

Router::Health Router::GetHealth() const {
  const std::lock_guard lock(health_mutex_);
  return health_;
}

}  // namespace larder::upstream
