#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "proto/ipc/request.h"
#include "proto/segment/entry.h"

namespace larder {

// Identifies a lease request: a connection, and a number that is unique within it.
struct LeaseRequestId {
  std::uint64_t client_id = 0;
  std::uint64_t number = 0;

  bool operator==(const LeaseRequestId&) const = default;
};

// Leases for computing missing keys. A value is accepted only under a lease, and every write to the
// key ends all its leases. The table is private to one daemon, so a restart ends them all.
//
// A key gets another lease only once its existing ones are overdue. They stay valid, and the first
// value wins: otherwise, under steady load, a loader slower than its timeout would never be cached.
class LeaseTable {
 public:
  struct Lease {
    LeaseRequestId claim;
    std::int64_t granted_ms;
    Deadline deadline;  // After this the lease is overdue.
    std::uint32_t grace_ms;
  };

  // Returns the reply to Op::kAcquireLease.
  Reply Acquire(std::string_view key, const Lease& requested) {
    const std::int64_t now_ms = requested.granted_ms;
    const auto [first, end] = table_.equal_range(key);
    const bool takes_over = first != end;
    if (takes_over) {
      const Lease& latest = std::prev(end)->second;
      if (latest.claim == requested.claim) return {kLeaseGranted};
      if (!HasPassed(latest.deadline, now_ms)) return {now_ms - latest.granted_ms};
    }
    const std::uint64_t bytes = key.size() + kLeaseOverheadBytes;
    if (bytes_ + bytes > kMaxLeaseTableBytes && now_ms >= next_purge_ms_) {
      EraseIf([now_ms](const Lease& lease) { return HasPassed(lease.deadline, now_ms); });
      next_purge_ms_ = now_ms + kPurgeIntervalMs;
    }
    if (bytes_ + bytes > kMaxLeaseTableBytes) return {.status = Status::kTooManyLeases};
    table_.emplace(key, requested);
    bytes_ += bytes;
    ++granted_count_;
    takeover_count_ += takes_over ? 1 : 0;
    return {kLeaseGranted};
  }

  // Null unless the claim holds a lease on the key.
  const Lease* Find(std::string_view key, const LeaseRequestId& claim) const {
    const auto found = FindIterator(key, claim);
    return found != table_.end() ? &found->second : nullptr;
  }

  void Release(std::string_view key, const LeaseRequestId& claim) {
    if (const auto found = FindIterator(key, claim); found != table_.end()) Erase(found);
  }

  void EndByKey(std::string_view key) {
    if (!table_.empty()) [[unlikely]] {
      Erase(key);
    }
  }

  void EndByPrefix(std::string_view prefix) {
    auto next = table_.lower_bound(prefix);
    while (next != table_.end() && next->first.starts_with(prefix)) next = Erase(next);
  }

  void EndByClient(std::uint64_t client_id) {
    EraseIf([client_id](const Lease& lease) { return lease.claim.client_id == client_id; });
  }

  std::uint64_t size() const { return table_.size(); }
  std::uint64_t granted_count() const { return granted_count_; }
  std::uint64_t takeover_count() const { return takeover_count_; }

 private:
  // The table lies outside maxmemory, so it has a limit of its own.
  static constexpr std::uint64_t kMaxLeaseTableBytes = 8 * kMiB;
  static constexpr std::uint64_t kLeaseOverheadBytes = 128;
  static constexpr std::int64_t kPurgeIntervalMs = 100;

  using Table = std::multimap<std::string, Lease, std::less<>>;  // A key's latest lease is last.

  Table::const_iterator FindIterator(std::string_view key, const LeaseRequestId& claim) const {
    const auto [first, end] = table_.equal_range(key);
    const auto found =
        std::find_if(first, end, [&](const auto& item) { return item.second.claim == claim; });
    return found != end ? found : table_.end();
  }

  void Erase(std::string_view key) {
    for (auto [next, end] = table_.equal_range(key); next != end;) next = Erase(next);
  }

  Table::iterator Erase(Table::const_iterator position) {
    bytes_ -= position->first.size() + kLeaseOverheadBytes;
    return table_.erase(position);
  }

  void EraseIf(const std::function<bool(const Lease&)>& predicate) {
    for (auto next = table_.begin(); next != table_.end();) {
      next = predicate(next->second) ? Erase(next) : std::next(next);
    }
  }

  Table table_;
  std::uint64_t bytes_ = 0;
  std::int64_t next_purge_ms_ = 0;
  std::uint64_t granted_count_ = 0;
  std::uint64_t takeover_count_ = 0;
};

}  // namespace larder
