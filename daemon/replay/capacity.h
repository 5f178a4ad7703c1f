#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "daemon/config/error.h"
#include "daemon/config/size.h"
#include "daemon/index/index.h"
#include "daemon/replay/trace.h"
#include "proto/base/parsing.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder::replay {

enum class Unit : std::uint8_t { kEntries, kBytes };

constexpr std::uint64_t GetMinCapacity(Unit unit) { return unit == Unit::kBytes ? 32 * kKiB : 1; }

// The size of a cache.
struct Capacity {
  Unit unit;
  std::uint64_t amount;

  // Such as "2048" or "1.5 MiB".
  std::string ToString() const {
    return unit == Unit::kBytes ? FormatSize(amount) : std::to_string(amount);
  }
};

// A capacity from the command line: absolute, or a percentage of the trace's working set.
struct RequestedCapacity {
  // Throws std::runtime_error if `text` is invalid.
  static RequestedCapacity Parse(Unit unit, std::string_view text) {
    if (text.ends_with('%')) {
      const auto percent = ParseNumber<double>(text.substr(0, text.size() - 1));
      if (percent && *percent > 0 && *percent <= 1000) return {{unit, 0}, percent};
    } else {
      const auto amount = unit == Unit::kBytes ? ParseSize(text) : ParseNumber<std::uint64_t>(text);
      if (amount && *amount >= GetMinCapacity(unit)) return {{unit, *amount}, std::nullopt};
    }
    const bool is_size = unit == Unit::kBytes;
    throw std::runtime_error(FormatText("{} cannot be {}; use {} up or percentages, such as {},10%",
                                        is_size ? "--maxmemory" : "--entries", QuoteExcerpt(text),
                                        is_size ? "sizes from 32kb" : "counts from 1",
                                        is_size ? "64mb" : "5000"));
  }

  // A percentage of `working_set_size` is raised to the minimum capacity.
  Capacity Resolve(std::uint64_t working_set_size) const {
    if (!percent) return absolute;
    const auto amount =
        static_cast<std::uint64_t>(static_cast<double>(working_set_size) * *percent / 100);
    return {absolute.unit, std::max(amount, GetMinCapacity(absolute.unit))};
  }

  Capacity absolute;
  std::optional<double> percent;
};

// Returns the size of the request's entry in `unit`. Bytes include its share of the index.
inline std::uint64_t ComputeCost(const Trace& trace, Request request, Unit unit) {
  if (unit == Unit::kEntries) return 1;
  static const auto index_bytes = static_cast<std::uint64_t>(std::ceil(Index::GetBytesPerKey()));
  return ComputeEntryCharge(
             EntryAllocator::PlanHeader(trace.keys[request.key_index].size(), request.value_size)) +
         index_bytes;
}

// Returns the capacity that holds every key at its first size.
inline std::uint64_t ComputeWorkingSetSize(const Trace& trace, Unit unit) {
  std::uint64_t working_set_size = 0;
  std::uint32_t next_new_key = 0;
  for (const Request request : trace.requests) {
    if (request.key_index != next_new_key) continue;
    working_set_size += ComputeCost(trace, request, unit);
    ++next_new_key;
  }
  return working_set_size;
}

}  // namespace larder::replay
