// Commands on a range of a value. Entries are immutable, so each write copies the whole value.
#include <array>
#include <bit>

#include "daemon/frontends/resp/call.h"
#include "daemon/store/integer.h"

namespace larder::resp {
namespace {

struct ValueRange {
  std::size_t offset = 0;
  std::size_t size = 0;
};

// `first` and `last` are inclusive. A negative index counts from the end.
ValueRange ClampRange(std::int64_t first, std::int64_t last, std::size_t size) {
  const auto length = static_cast<std::int64_t>(size);
  if (first < 0 && last < 0 && first > last) return {};
  if (first < 0) first = std::max<std::int64_t>(first + length, 0);
  if (last < 0) last = std::max<std::int64_t>(last + length, 0);
  last = std::min(last, length - 1);
  if (first > last) return {};
  return {static_cast<std::size_t>(first), static_cast<std::size_t>(last - first + 1)};
}

// Returns zero if `offset` is past the end.
unsigned char GetValueByte(const std::optional<Entry>& entry, std::size_t offset) {
  if (offset >= GetValueSize(entry)) return 0;
  const std::string_view body = entry->body();
  return offset < body.size() ? body[offset] : entry->tail()[offset - body.size()];
}

// Writes `bytes` at `offset`, padding with zeroes if necessary. Returns the new size of the value.
std::size_t WriteRange(Call& call, const Key& key, const std::optional<Entry>& entry,
                       std::size_t offset, std::string_view bytes) {
  const std::size_t size = std::max(GetValueSize(entry), offset + bytes.size());
  if (size > kMaxValueBytes) {
    throw CommandError{"ERR string exceeds maximum allowed size (proto-max-bulk-len)"};
  }
  if (size > call.store().maxmemory()) call.CheckStatus(Status::kExceedsMaxMemory);
  std::string value = call.CopyValue(key, entry);
  call.RunUnlocked(size, [&] {
    value.resize(size);
    bytes.copy(value.data() + offset, bytes.size());
  });
  call.Write(key, value, {.keep_ttl = true});
  return size;
}

void HandleStrlen(Call& call) { call.reply.WriteInteger(GetValueSize(call.Read(call.GetKey(1)))); }

void HandleAppend(Call& call) {
  const Key key = call.GetKey(1);
  const std::optional<Entry> entry = call.Peek(key);
  call.reply.WriteInteger(WriteRange(call, key, entry, GetValueSize(entry), call.args[2]));
}

// Also handles SUBSTR.
void HandleGetrange(Call& call) {
  const std::int64_t first = ToInteger(call.args[2]);
  const std::int64_t last = ToInteger(call.args[3]);
  const Key key = call.GetKey(1);
  const std::optional<Entry> entry = call.Read(key);
  const ValueRange range = ClampRange(first, last, GetValueSize(entry));
  entry ? call.ReplyWithRange(key, *entry, range.offset, range.size) : call.reply.WriteString("");
}

void HandleSetrange(Call& call) {
  const std::int64_t offset = ToInteger(call.args[2]);
  if (offset < 0) throw CommandError{"ERR offset is out of range"};
  const Key key = call.GetKey(1);
  const std::optional<Entry> entry = call.Peek(key);
  const std::string_view bytes = call.args[3];
  call.reply.WriteInteger(bytes.empty() ? GetValueSize(entry)
                                        : WriteRange(call, key, entry, offset, bytes));
}

// Bit 0 is the most significant bit of the first byte.
unsigned GetBitMask(std::size_t bit) { return 0x80U >> bit % 8; }

std::size_t ToBitOffset(std::string_view argument) {
  constexpr const char* kErrorMessage = "ERR bit offset is not an integer or out of range";
  const auto bit = static_cast<std::size_t>(ToInteger(argument, kErrorMessage));
  if (bit / 8 >= kMaxValueBytes) throw CommandError{kErrorMessage};
  return bit;
}

void HandleGetbit(Call& call) {
  const std::size_t bit = ToBitOffset(call.args[2]);
  call.reply.WriteInteger(
      (GetValueByte(call.Read(call.GetKey(1)), bit / 8) & GetBitMask(bit)) != 0 ? 1 : 0);
}

void HandleSetbit(Call& call) {
  const std::size_t bit = ToBitOffset(call.args[2]);
  if (call.args[3] != "0" && call.args[3] != "1") {
    throw CommandError{"ERR bit is not an integer or out of range"};
  }
  const Key key = call.GetKey(1);
  const std::optional<Entry> entry = call.Peek(key);
  const unsigned old_byte = GetValueByte(entry, bit / 8);
  const auto byte = static_cast<char>(call.args[3] == "1" ? old_byte | GetBitMask(bit)
                                                          : old_byte & ~GetBitMask(bit));
  if (bit / 8 >= GetValueSize(entry) || byte != static_cast<char>(old_byte)) {
    WriteRange(call, key, entry, bit / 8, {&byte, 1});
  }
  call.reply.WriteInteger((old_byte & GetBitMask(bit)) != 0 ? 1 : 0);
}

void HandleBitcount(Call& call) {
  OptionParser options(call.args.subspan(2));
  if (call.args.size() == 3 || call.args.size() > 5) throw CommandError{kSyntaxError};
  const std::int64_t first = options.empty() ? 0 : ToInteger(options.TakeArgument());
  const std::int64_t last = options.empty() ? -1 : ToInteger(options.TakeArgument());
  const std::size_t unit = options.Accept("bit") ? 1 : 8;
  if (!options.empty() && !options.Accept("byte")) throw CommandError{kSyntaxError};

  const Key key = call.GetKey(1);
  const std::string value = call.CopyValue(key, call.Read(key));
  call.FinishReading();
  const ValueRange range = ClampRange(first, last, value.size() * 8 / unit);
  std::int64_t count = 0;
  call.RunUnlocked(range.size * unit, [&] {
    for (std::size_t bit = range.offset * unit, end = bit + range.size * unit; bit < end;) {
      const bool is_whole_byte = bit % 8 == 0 && end - bit >= 8;
      count += std::popcount(value[bit / 8] & (is_whole_byte ? 0xFFU : GetBitMask(bit)));
      bit += is_whole_byte ? 8 : 1;
    }
  });
  call.reply.WriteInteger(count);
}

ValueSize PredictAppendSize(Arguments args, ValueSize old_size) {
  return old_size.value_or(0) + args[2].size();
}

ValueSize PredictSetRangeSize(Arguments args, ValueSize old_size) {
  const std::int64_t offset = ParseInteger(args[2]).value_or(-1);
  if (offset < 0 || args[3].empty()) return std::nullopt;
  return std::max(old_size.value_or(0), static_cast<std::size_t>(offset) + args[3].size());
}

ValueSize PredictSetBitSize(Arguments args, ValueSize old_size) {
  const std::int64_t bit = ParseInteger(args[2]).value_or(-1);
  if (bit < 0) return std::nullopt;
  return std::max(old_size.value_or(0), static_cast<std::size_t>(bit) / 8 + 1);
}

using enum Permission;
constexpr auto kRangeCommands = std::to_array<Command>({
    {"append", 3, kWrite, HandleAppend, kOneKey, kAllocatesMemory, PredictAppendSize},
    {"bitcount", -2, kRead, HandleBitcount, kOneKey},
    {"getbit", 3, kRead, HandleGetbit, kOneKey},
    {"getrange", 4, kRead, HandleGetrange, kOneKey},
    {"setbit", 4, kWrite, HandleSetbit, kOneKey, kAllocatesMemory, PredictSetBitSize},
    {"setrange", 4, kWrite, HandleSetrange, kOneKey, kAllocatesMemory, PredictSetRangeSize},
    {"strlen", 2, kRead, HandleStrlen, kOneKey},
    {"substr", 4, kRead, HandleGetrange, kOneKey},
});

}  // namespace

CommandGroup GetRangeCommands() { return kRangeCommands; }

}  // namespace larder::resp
