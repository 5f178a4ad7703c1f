#pragma once

#include <algorithm>
#include <bitset>
#include <boost/crc.hpp>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/base/parsing.h"
#include "proto/resp/reply_parser.h"
#include "proto/resp/token.h"

namespace larder::upstream {

inline constexpr std::size_t kHashSlots = 16384;
using HashSlots = std::bitset<kHashSlots>;

inline std::uint16_t ComputeHashSlot(std::string_view key) {
  if (const std::size_t open = key.find('{'); open != std::string_view::npos) {
    const std::size_t close = key.find('}', open);
    if (close != std::string_view::npos && close != open + 1)
      key = key.substr(open + 1, close - open - 1);
  }
  boost::crc_xmodem_t crc;
  crc.process_bytes(key.data(), key.size());
  return crc.checksum() % kHashSlots;
}

struct Address {
  std::string host;
  std::uint16_t port = 0;

  auto operator<=>(const Address&) const = default;
};

// A node's cluster-preferred-endpoint-type: how it tells clients to address the other nodes.
enum class EndpointType : std::uint8_t { kIp, kHostname, kUnknownEndpoint };

// Parses the reply to CLUSTER SLOTS. Returns nullopt if it lists no slot.
inline std::optional<EndpointType> ParseEndpointType(const resp::Value& reply) {
  // Each range is [first, last, [endpoint, port, id, metadata], replicas...]. The metadata holds
  // the names that are not preferred, and is absent before Redis 7.
  if (reply.elements.empty() || reply.elements[0].elements.size() < 3) return std::nullopt;
  const std::vector<resp::Value>& primary = reply.elements[0].elements[2].elements;
  if (primary.size() < 4) return EndpointType::kIp;
  if (primary[0].type == resp::Type::kNull) return EndpointType::kUnknownEndpoint;
  const std::vector<resp::Value>& metadata = primary[3].elements;
  for (std::size_t i = 0; i < metadata.size(); i += 2) {
    if (metadata[i].text == "ip") return EndpointType::kHostname;
  }
  return EndpointType::kIp;
}

struct ClusterNode {
  struct Range {
    std::uint16_t first;
    std::uint16_t last;

    bool operator==(const Range&) const = default;
  };

  std::string id;
  Address address;          // Of the preferred endpoint type.
  std::string hostname;     // If it announces one.
  std::uint64_t epoch = 0;  // Of two claims to a slot, the higher epoch wins.
  std::vector<Range> slots;

  bool operator==(const ClusterNode&) const = default;
};

// One node's view.
struct ClusterView {
  const ClusterNode& self() const { return nodes[self_index]; }
  std::size_t majority_count() const { return primary_count / 2 + 1; }
  // The node that a MOVED or an ASK for `slot` refers to. Null if this view predates the redirect.
  const ClusterNode* FindRedirectTarget(std::uint16_t slot) const {
    const auto migration = migration_target_ids.find(slot);
    const auto target = std::ranges::find_if(nodes, [&](const ClusterNode& node) {
      if (migration != migration_target_ids.end()) return node.id == migration->second;
      return std::ranges::any_of(node.slots, [slot](ClusterNode::Range range) {
        return range.first <= slot && slot <= range.last;
      });
    });
    return target == nodes.end() || target->id == self().id ? nullptr : &*target;
  }

  std::vector<ClusterNode> nodes;  // Those with an address.
  std::size_t self_index = 0;
  std::size_t primary_count = 0;  // Nodes that have slots, with or without an address.
  // Primaries that are flagged as failed and have a replica: this node would vote for a failover.
  std::vector<std::string> replaceable_ids;
  std::map<std::uint16_t, std::string> migration_target_ids;  // By slot.
  // The slots that self() serves, excluding those that it is migrating.
  HashSlots stable_slots;
  // self() cannot reach a majority of the primaries, so it may have been replaced.
  bool isolated = false;
};

[[noreturn]] inline void ThrowMalformedTopology() {
  throw resp::ProtocolError("it sent a malformed cluster topology");
}

// Removes and returns the text before `separator`.
inline std::string_view TakeField(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), field.size() + 1));
  return field;
}

template <typename Number>
Number ParseTopologyNumber(std::string_view text) {
  const std::optional<Number> number = ParseNumber<Number>(text);
  if (!number) ThrowMalformedTopology();
  return *number;
}

inline std::uint16_t ParseSlot(std::string_view text) {
  const auto slot = ParseTopologyNumber<std::uint16_t>(text);
  if (slot >= kHashSlots) ThrowMalformedTopology();
  return slot;
}

// An IPv6 host has no brackets here.
inline Address ParseAddress(std::string_view text, std::string_view sender_host) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) ThrowMalformedTopology();
  return {std::string(colon == 0 ? sender_host : text.substr(0, colon)),
          ParseTopologyNumber<std::uint16_t>(text.substr(colon + 1))};
}

inline bool HasFlag(std::string_view flags, std::string_view flag) {
  while (!flags.empty()) {
    if (TakeField(flags, ',') == flag) return true;
  }
  return false;
}

// Parses `fields` such as "0-99 200 [7->-id] [300-<-id]". A node lists only its own migrations.
inline void ParseSlots(std::string_view fields, ClusterNode& node, ClusterView& view) {
  while (!fields.empty()) {
    std::string_view field = TakeField(fields, ' ');
    const std::string_view start = TakeField(field, '-');
    if (!start.starts_with('[')) {
      node.slots.push_back({ParseSlot(start), ParseSlot(field.empty() ? start : field)});
    } else if (TakeField(field, '-') == ">") {
      view.migration_target_ids[ParseSlot(start.substr(1))] = TakeField(field, ']');
    }
  }
}

// Throws resp::ProtocolError. `sender_host` replaces an omitted host.
inline ClusterView ParseClusterNodes(std::string_view text, std::string_view sender_host,
                                     EndpointType endpoint_type = EndpointType::kIp) {
  ClusterView view;
  std::optional<std::size_t> self_index;
  std::size_t reachable_count = 0;
  std::vector<std::string_view> replicated_ids;
  while (!text.empty()) {
    // id ip:port@bus[,hostname[,...]] flags primary ping pong epoch link slots...
    std::string_view line = TakeField(text, '\n');
    ClusterNode node{.id = std::string(TakeField(line, ' '))};
    std::string_view names = TakeField(line, ' ');
    const std::string_view flags = TakeField(line, ' ');
    replicated_ids.push_back(TakeField(line, ' '));
    TakeField(line, ' ');
    TakeField(line, ' ');
    node.epoch = ParseTopologyNumber<std::uint64_t>(TakeField(line, ' '));
    TakeField(line, ' ');
    ParseSlots(line, node, view);
    if (!node.slots.empty()) {
      ++view.primary_count;
      if (HasFlag(flags, "fail")) view.replaceable_ids.push_back(node.id);
      if (!HasFlag(flags, "fail") && !HasFlag(flags, "fail?")) ++reachable_count;
    }
    if (HasFlag(flags, "noaddr") || HasFlag(flags, "handshake")) continue;

    node.address = ParseAddress(TakeField(names, '@'), sender_host);
    TakeField(names, ',');
    node.hostname = TakeField(names, ',');
    if (endpoint_type == EndpointType::kUnknownEndpoint) {
      node.address.host = sender_host;
    } else if (endpoint_type == EndpointType::kHostname && !node.hostname.empty()) {
      node.address.host = node.hostname;
    }
    if (HasFlag(flags, "myself")) self_index = view.nodes.size();
    view.nodes.push_back(std::move(node));
  }
  if (!self_index) ThrowMalformedTopology();
  view.self_index = *self_index;
  for (const auto [first, last] : view.self().slots) {
    for (std::size_t slot = first; slot <= last; ++slot) view.stable_slots.set(slot);
  }
  for (const auto& [slot, target_id] : view.migration_target_ids) view.stable_slots.reset(slot);
  std::erase_if(view.replaceable_ids,
                [&](std::string_view id) { return !std::ranges::contains(replicated_ids, id); });
  view.isolated = reachable_count < view.majority_count();
  return view;
}

// The host in a redirect if hostnames are preferred and the target announces none.
inline constexpr std::string_view kMissingHostname = "?";

struct Redirect {
  Address address;
  bool is_permanent = false;  // True for MOVED, false for ASK.
};

// Returns nullopt if `error` is not a redirect. `sender_host` replaces an omitted host.
inline std::optional<Redirect> ParseRedirect(std::string_view error, std::string_view sender_host) {
  const std::string_view code = TakeField(error, ' ');
  if (code != "MOVED" && code != "ASK") return std::nullopt;
  TakeField(error, ' ');
  try {
    return Redirect{ParseAddress(error, sender_host), code == "MOVED"};
  } catch (const resp::ProtocolError&) {
    return std::nullopt;
  }
}

}  // namespace larder::upstream
