#include <array>
#include <ranges>

#include "daemon/frontends/resp/expiry.h"
#include "proto/text/format.h"

namespace larder::resp {
namespace {

constexpr std::size_t kDigestLength = 16;

std::string ComputeDigest(Call& call, const std::string& value) {
  std::uint64_t hash = 0;
  call.RunUnlocked(value.size(), [&] { hash = HashBytes(value, 0); });
  return FormatText("{:016x}", hash);
}

// IFEQ, IFNE, IFDEQ or IFDNE with its operand.
class Comparison {
 public:
  // Consumes the next option if it is a comparison. Throws CommandError if options conflict.
  bool Accept(OptionParser& options) {
    for (const Kind& kind : kKinds) {
      if (!options.Accept(kind.name)) continue;
      if (kind_ != nullptr && kind_ != &kind) throw CommandError{kSyntaxError};
      kind_ = &kind;
      operand_ = options.TakeArgument();
      return true;
    }
    return false;
  }

  bool is_set() const { return kind_ != nullptr; }

  bool IsSatisfied(Call& call, const Key& key) const {
    const std::optional<Entry> entry = call.Peek(key);
    if (!entry) return !kind_->expects_equal;
    if (!kind_->by_digest) {
      const bool equal =
          entry->header.value_size() == operand_.size() && call.CopyValue(key, entry) == operand_;
      return equal == kind_->expects_equal;
    }
    if (operand_.size() != kDigestLength) {
      throw CommandError{"ERR must be exactly 16 hexadecimal characters"};
    }
    return MatchesKeyword(operand_, ComputeDigest(call, call.CopyValue(key, entry))) ==
           kind_->expects_equal;
  }

 private:
  struct Kind {
    std::string_view name;
    bool by_digest;
    bool expects_equal;
  };
  static constexpr std::array<Kind, 4> kKinds = {{{"ifeq", false, true},
                                                  {"ifne", false, false},
                                                  {"ifdeq", true, true},
                                                  {"ifdne", true, false}}};

  const Kind* kind_ = nullptr;
  std::string_view operand_;
};

// The options that SET and MSETEX share.
class WriteOptionParser {
 public:
  bool Accept(OptionParser& options) {
    if (options.Accept("nx")) {
      write_options_.only_if_absent = true;
    } else if (options.Accept("xx")) {
      write_options_.only_if_present = true;
    } else {
      return expiry_.Accept(options);
    }
    if (write_options_.only_if_absent && write_options_.only_if_present)
      throw CommandError{kSyntaxError};
    return true;
  }

  bool is_conditional() const {
    return write_options_.only_if_absent || write_options_.only_if_present;
  }

  WriteOptions BuildOptions(Call& call) {
    write_options_.keep_ttl = expiry_.has_keyword();
    write_options_.deadline = expiry_.ComputeDeadline(call);
    return write_options_;
  }

 private:
  WriteOptions write_options_;
  ExpiryOption expiry_{"keepttl"};
};

// Like Call::Write, but the entry expires immediately if `options.deadline` has passed.
bool WriteOrExpire(Call& call, const Key& key, std::string_view value,
                   const WriteOptions& options) {
  const bool written = call.Write(key, value, options);
  if (HasPassed(options.deadline, call.store().now_ms())) call.store().Peek(key);
  return written;
}

void HandleGet(Call& call) {
  const Key key = call.GetKey(1);
  call.ReplyWithValue(key, call.Read(key));
}

void HandleMget(Call& call) {
  call.reply.BeginArray(call.args.size() - 1);
  for (std::size_t i = 1; i < call.args.size(); ++i) {
    const Key key = call.GetKey(i);
    call.ReplyWithValue(key, call.Read(key));
  }
}

void HandleGetdel(Call& call) {
  HandleGet(call);
  call.store().Delete(call.GetKey(1));
}

void HandleGetset(Call& call) {
  HandleGet(call);
  call.Write(call.GetKey(1), call.args[2], {});
}

void HandleGetex(Call& call) {
  ExpiryOption expiry("persist");
  for (OptionParser options(call.args.subspan(2)); !options.empty();) {
    if (!expiry.Accept(options)) throw CommandError{kSyntaxError};
  }
  const Key key = call.GetKey(1);
  const std::optional<Entry> entry = call.Read(key);
  call.ReplyWithValue(key, entry);
  if (!entry || !(expiry.has_time() || expiry.has_keyword())) return;
  const Deadline deadline = expiry.ComputeDeadline(call);
  if (expiry.has_time() || entry->header.deadline != kNoDeadline) {
    ApplyDeadline(call, key, deadline);
  }
}

void HandleSet(Call& call) {
  WriteOptionParser write_option_parser;
  Comparison comparison;
  bool return_old_value = false;
  for (OptionParser options(call.args.subspan(3)); !options.empty();) {
    if (options.Accept("get")) {
      return_old_value = true;
    } else if (!write_option_parser.Accept(options) && !comparison.Accept(options)) {
      throw CommandError{kSyntaxError};
    }
  }
  if (comparison.is_set() && write_option_parser.is_conditional()) throw CommandError{kSyntaxError};
  const WriteOptions write_options = write_option_parser.BuildOptions(call);
  const Key key = call.GetKey(1);
  if (return_old_value) HandleGet(call);
  const bool written = (!comparison.is_set() || comparison.IsSatisfied(call, key)) &&
                       WriteOrExpire(call, key, call.args[2], write_options);
  if (!return_old_value) written ? call.reply.WriteOk() : call.reply.WriteNull();
}

void HandleSetnx(Call& call) {
  call.reply.WriteInteger(call.Write(call.GetKey(1), call.args[2], {.only_if_absent = true}) ? 1
                                                                                             : 0);
}

// Also handles PSETEX.
template <TimeFormat format>
void HandleSetex(Call& call) {
  const Deadline deadline = ExpiryOption(call.args[2], format).ComputeDeadline(call);
  call.Write(call.GetKey(1), call.args[3], {.deadline = deadline});
  call.reply.WriteOk();
}

// Writes all `pairs` or none, in one critical section. Each key must satisfy `options`.
bool WritePairs(Call& call, Arguments pairs, const WriteOptions& options) {
  if (pairs.size() % 2 != 0) throw MakeArityError(call.command->name);
  call.DisableYielding();
  std::vector<PlannedWrite> writes;
  writes.reserve(pairs.size() / 2);
  for (std::size_t i = 0; i < pairs.size(); i += 2) {
    const Key key = call.store().MakeKey(pairs[i]);
    if (options.only_if_absent && call.store().Get(key)) return false;
    if (options.only_if_present && !call.store().Peek(key)) return false;
    writes.push_back({key, pairs[i + 1].size()});
  }
  const auto values =
      pairs | std::views::drop(1) | std::views::stride(2) | std::ranges::to<std::vector>();
  const WriteOptions checked{.only_if_present = options.only_if_present,
                             .keep_ttl = options.keep_ttl,
                             .deadline = options.deadline};
  if (!call.CheckStatus(call.store().SetMany(writes, values, checked))) return false;
  // As in WriteOrExpire.
  if (HasPassed(options.deadline, call.store().now_ms())) {
    for (const PlannedWrite& write : writes) call.store().Peek(write.key);
  }
  return true;
}

void HandleMset(Call& call) {
  WritePairs(call, call.args.subspan(1), {});
  call.reply.WriteOk();
}

void HandleMsetnx(Call& call) {
  call.reply.WriteInteger(WritePairs(call, call.args.subspan(1), {.only_if_absent = true}) ? 1 : 0);
}

void HandleMsetex(Call& call) {
  constexpr const char* kInvalidKeyCount = "ERR invalid numkeys value";
  const std::int64_t key_count = ToInteger(call.args[1], kInvalidKeyCount);
  if (key_count <= 0 || key_count > INT32_MAX) throw CommandError{kInvalidKeyCount};
  const Arguments args = call.args.subspan(2);
  const std::size_t arg_count = 2 * static_cast<std::size_t>(key_count);
  if (arg_count > args.size()) throw CommandError{"ERR wrong number of key-value pairs"};
  WriteOptionParser parser;
  for (OptionParser options(args.subspan(arg_count)); !options.empty();) {
    if (!parser.Accept(options)) throw CommandError{kSyntaxError};
  }
  call.reply.WriteInteger(WritePairs(call, args.first(arg_count), parser.BuildOptions(call)) ? 1
                                                                                             : 0);
}

void HandleDelex(Call& call) {
  if (call.args.size() != 2 && call.args.size() != 4) throw MakeArityError(call.command->name);
  const Key key = call.GetKey(1);
  OptionParser options(call.args.subspan(2));
  if (!options.empty() && call.Peek(key)) {
    Comparison comparison;
    if (!comparison.Accept(options)) {
      throw CommandError{"ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE"};
    }
    if (!comparison.IsSatisfied(call, key)) return call.reply.WriteInteger(0);
  }
  call.reply.WriteInteger(call.store().Delete(key) ? 1 : 0);
}

void HandleDigest(Call& call) {
  const Key key = call.GetKey(1);
  const std::optional<Entry> entry = call.Read(key);
  entry ? call.reply.WriteString(ComputeDigest(call, call.CopyValue(key, entry)))
        : call.reply.WriteNull();
}

using enum Permission;
constexpr auto kStringCommands = std::to_array<Command>({
    {"delex", -2, kWrite, HandleDelex, kOneKey, kComparesDigest},
    {"digest", 2, kRead, HandleDigest, kOneKey},
    {"get", 2, kRead, HandleGet, kOneKey},
    {"getdel", 2, kWrite, HandleGetdel, kOneKey},
    {"getex", -2, kWrite, HandleGetex, kOneKey},
    {"getset", 3, kWrite, HandleGetset, kOneKey, kAllocatesMemory},
    {"mget", -2, kRead, HandleMget, kAllKeys},
    {"mset", -3, kWrite, HandleMset, {1, -1, 2}, kAllocatesMemory},
    {"msetex",
     -4,
     kWrite,
     HandleMsetex,
     {.first = 2, .step = 2, .has_key_count = true},
     kAllocatesMemory},
    {"msetnx", -3, kWrite, HandleMsetnx, {1, -1, 2}, kAllocatesMemory},
    {"psetex", 4, kWrite, HandleSetex<kMilliseconds>, kOneKey,
     kAllocatesMemory | kTtlPrecedesValue},
    {"set", -3, kWrite, HandleSet, kOneKey, kAllocatesMemory | kComparesDigest},
    {"setex", 4, kWrite, HandleSetex<kSeconds>, kOneKey, kAllocatesMemory | kTtlPrecedesValue},
    {"setnx", 3, kWrite, HandleSetnx, kOneKey, kAllocatesMemory},
});

}  // namespace

CommandGroup GetStringCommands() { return kStringCommands; }

}  // namespace larder::resp
