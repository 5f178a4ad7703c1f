#include "daemon/frontends/resp/commands/transaction_plan.h"

#include <algorithm>
#include <initializer_list>
#include <unordered_map>

#include "daemon/frontends/resp/call.h"

namespace larder::resp {
namespace {

bool HasOption(Arguments options, std::initializer_list<std::string_view> keywords) {
  return std::ranges::find_first_of(options, keywords, MatchesKeyword) != options.end();
}

class TransactionPlanner {
 public:
  explicit TransactionPlanner(Store& store) : store_(store) {}

  void AddStep(const Command& command, Arguments args) {
    // These scan the index, visit every client or write to the log.
    if (command.permission == Permission::kAdmin) {
      copied_bytes_ +=
          std::clamp<std::uint64_t>(store_.index().bytes(), Call::kBytesPerYield, kGiB);
    }
    if (command.permission != Permission::kWrite) return;
    if (command.has_flag(kComparesDigest) && HasOption(args.subspan(2), {"ifdeq", "ifdne"})) {
      copied_bytes_ += GetSizeBound(args[1]).value_or(0);
    }
    if (command.predict_size != nullptr) {
      const ValueSize size = command.predict_size(args, GetSizeBound(args[1]));
      if (!size || *size > kMaxValueBytes) return;
      copied_bytes_ += *size;
      AddWrite(args[command.keys.last], *size, false);
    } else if (command.has_flag(kAllocatesMemory)) {
      AddArgumentWrites(command, args);
    }
  }

  TransactionPlan BuildPlan() const {
    const Policy& policy = store_.eviction().policy;
    TransactionPlan plan{.copied_bytes = copied_bytes_};
    // A later write may evict an earlier one, so only the largest evictable value has to fit.
    std::optional<PlannedWrite> largest_evictable;
    for (const auto& [key, written] : written_values_) {
      const PlannedWrite write{store_.MakeKey(key), written.max_size};
      if (policy.ranking == Ranking::kNone || (policy.volatile_only && !written.always_has_ttl)) {
        plan.writes.push_back(write);
      } else if (!largest_evictable || write.value_size > largest_evictable->value_size) {
        largest_evictable = write;
      }
    }
    if (largest_evictable) plan.writes.push_back(*largest_evictable);
    return plan;
  }

 private:
  struct WrittenValue {
    std::size_t max_size = 0;
    bool always_has_ttl = true;
  };

  // The largest value that `key` can have after the steps so far.
  ValueSize GetSizeBound(std::string_view key) {
    ValueSize bound;
    if (const std::optional<Entry> entry = store_.Peek(store_.MakeKey(key))) {
      bound = entry->header.value_size();
    }
    const auto written = written_values_.find(key);
    if (written == written_values_.end()) return bound;
    return std::max(bound.value_or(0), written->second.max_size);
  }

  void AddArgumentWrites(const Command& command, Arguments args) {
    const std::size_t value_offset = command.has_flag(kTtlPrecedesValue) ? 2 : 1;
    std::size_t options_index = args.size();
    command.keys.ForEach(args, [&](std::size_t key) { options_index = key + value_offset + 1; });
    // A key without a value is an error in that step, which then writes nothing.
    if (options_index > args.size()) return;
    const bool has_ttl = command.has_flag(kTtlPrecedesValue) ||
                         HasOption(args.subspan(options_index), {"ex", "px", "exat", "pxat"});
    command.keys.ForEach(args, [&](std::size_t key) {
      AddWrite(args[key], args[key + value_offset].size(), has_ttl);
    });
  }

  void AddWrite(std::string_view key, std::size_t size, bool has_ttl) {
    WrittenValue& written = written_values_[key];
    written = {std::max(written.max_size, size), written.always_has_ttl && has_ttl};
  }

  Store& store_;
  std::unordered_map<std::string_view, WrittenValue> written_values_;
  std::uint64_t copied_bytes_ = 0;
};

}  // namespace

TransactionPlan PlanTransaction(Store& store, const Transaction& transaction) {
  TransactionPlanner planner(store);
  for (const auto& [command, args] : transaction.steps) planner.AddStep(*command, args);
  return planner.BuildPlan();
}

}  // namespace larder::resp
