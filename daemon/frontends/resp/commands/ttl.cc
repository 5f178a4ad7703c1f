#include <array>

#include "daemon/frontends/resp/expiry.h"

namespace larder::resp {
namespace {

struct ExpireConditions {
  explicit ExpireConditions(OptionParser options) {
    while (!options.empty()) {
      if (options.Accept("nx")) {
        only_without_ttl = true;
      } else if (options.Accept("xx")) {
        only_with_ttl = true;
      } else if (options.Accept("gt")) {
        only_if_later = true;
      } else if (options.Accept("lt")) {
        only_if_earlier = true;
      } else {
        throw CommandError{"ERR Unsupported option " +
                           std::string(TruncateArgument(options.TakeArgument()))};
      }
    }
    if (only_without_ttl && (only_with_ttl || only_if_later || only_if_earlier)) {
      throw CommandError{"ERR NX and XX, GT or LT options at the same time are not compatible"};
    }
    if (only_if_later && only_if_earlier)
      throw CommandError{"ERR GT and LT options at the same time are not compatible"};
  }

  bool IsSatisfied(Deadline current, Deadline requested) const {
    if (current == kNoDeadline) return !only_with_ttl && !only_if_later;
    return !only_without_ttl && (!only_if_later || requested > current) &&
           (!only_if_earlier || requested < current);
  }

  bool only_without_ttl = false;
  bool only_with_ttl = false;
  bool only_if_later = false;
  bool only_if_earlier = false;
};

// Also handles EXPIREAT, PEXPIRE and PEXPIREAT.
template <TimeFormat format>
void HandleExpire(Call& call) {
  const ExpireConditions conditions{OptionParser(call.args.subspan(3))};
  const Deadline deadline = ToDeadline(call, ToInteger(call.args[2]), format);
  const Key key = call.GetKey(1);
  const std::optional<Entry> entry = call.Peek(key);
  const bool allowed = entry && conditions.IsSatisfied(entry->header.deadline, deadline);
  // An unmet condition still counts as an access. A write to an absent key still ends its leases.
  allowed || !entry ? ApplyDeadline(call, key, deadline) : static_cast<void>(call.store().Get(key));
  call.reply.WriteInteger(allowed ? 1 : 0);
}

void HandlePersist(Call& call) {
  const Key key = call.GetKey(1);
  const std::optional<Entry> entry = call.Peek(key);
  call.store().SetDeadline(key, kNoDeadline);
  call.reply.WriteInteger(entry && entry->header.deadline != kNoDeadline ? 1 : 0);
}

// Also handles PTTL, EXPIRETIME and PEXPIRETIME.
template <TimeFormat format>
void HandleTtl(Call& call) {
  const std::optional<Entry> entry = call.Probe(call.GetKey(1));
  if (!entry) return call.reply.WriteInteger(-2);
  const Deadline deadline = entry->header.deadline;
  call.reply.WriteInteger(deadline == kNoDeadline ? -1 : FromDeadline(call, deadline, format));
}

using enum Permission;
constexpr auto kTtlCommands = std::to_array<Command>({
    {"expire", -3, kWrite, HandleExpire<kSeconds>, kOneKey},
    {"expireat", -3, kWrite, HandleExpire<kUnixSeconds>, kOneKey},
    {"expiretime", 2, kRead, HandleTtl<kUnixSeconds>, kOneKey},
    {"persist", 2, kWrite, HandlePersist, kOneKey},
    {"pexpire", -3, kWrite, HandleExpire<kMilliseconds>, kOneKey},
    {"pexpireat", -3, kWrite, HandleExpire<kUnixMilliseconds>, kOneKey},
    {"pexpiretime", 2, kRead, HandleTtl<kUnixMilliseconds>, kOneKey},
    {"pttl", 2, kRead, HandleTtl<kMilliseconds>, kOneKey},
    {"ttl", 2, kRead, HandleTtl<kSeconds>, kOneKey},
});

}  // namespace

CommandGroup GetTtlCommands() { return kTtlCommands; }

}  // namespace larder::resp
