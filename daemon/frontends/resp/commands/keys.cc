#include <array>

#include "daemon/frontends/resp/call.h"
#include "daemon/log/log.h"
#include "proto/base/clock.h"
#include "proto/base/parsing.h"

namespace larder::resp {
namespace {

constexpr std::size_t kKeysPerScanBatch = 1024;
constexpr std::size_t kWorkPerKey = 128;
constexpr std::size_t kWorkPerMatchStep = 4;
// One command may take about a second of matching beyond time linear in the size of the keys. A
// pattern of up to 511 elements cannot reach the limit.
constexpr std::uint64_t kMatchStepsPerKeyByte = 8;
constexpr std::uint64_t kMaxExtraMatchSteps = std::uint64_t{1} << 30;
constexpr KeyPositions kKeyAfterSubcommand{2, 2, 1};

// Also handles UNLINK.
void HandleDel(Call& call) {
  std::int64_t count = 0;
  for (std::size_t i = 1; i < call.args.size(); ++i) {
    count += call.store().Delete(call.GetKey(i)) ? 1 : 0;
  }
  call.reply.WriteInteger(count);
}

template <auto lookup>
void HandleExistsOrTouch(Call& call) {
  std::int64_t count = 0;
  for (std::size_t i = 1; i < call.args.size(); ++i)
    count += (call.*lookup)(call.GetKey(i)) ? 1 : 0;
  call.reply.WriteInteger(count);
}

void HandleType(Call& call) {
  call.reply.WriteStatus(call.Probe(call.GetKey(1)) ? "string" : "none");
}

void HandleDbsize(Call& call) { call.reply.WriteInteger(call.store().size()); }

// Collects the scanned keys that match `pattern`, encoded as RESP.
struct KeyMatcher {
  GlobPattern pattern;
  std::uint64_t max_step_count = kMaxExtraMatchSteps;
  std::size_t count = 0;
  std::string encoded;

  // Examines about `key_count` keys. Returns the next cursor, which is zero at the end.
  std::uint64_t ScanKeys(Call& call, ScanCursor cursor, std::size_t key_count) {
    std::vector<std::string> keys;
    for (std::size_t remaining = key_count; remaining > 0 && !cursor.done(); keys.clear()) {
      const std::size_t batch_size = std::min(remaining, kKeysPerScanBatch);
      remaining -= batch_size;
      call.store().Scan(cursor, batch_size, keys);
      call.RunUnlocked(batch_size * kWorkPerKey, [] {});
      for (const std::string& key : keys) AddIfMatches(call, key);
      call.CheckReplySize(encoded.size());
    }
    return cursor.token();
  }

  void AddIfMatches(Call& call, const std::string& key) {
    call.RunUnlocked(key.size() * pattern.max_steps_per_byte() * kWorkPerMatchStep, [&] {
      if (!pattern.Matches(key)) return;
      Writer(encoded).WriteString(key);
      ++count;
    });
    max_step_count += key.size() * kMatchStepsPerKeyByte;
    if (pattern.step_count() > max_step_count) {
      throw CommandError{
          "ERR matching the pattern exceeds the work limit of one command; use a shorter pattern, "
          "or SCAN with a smaller COUNT"};
    }
  }

  void WriteReply(Call& call) const {
    call.reply.BeginArray(count);
    call.RunUnlocked(encoded.size(), [&] { call.reply.output().append(encoded); });
  }
};

void HandleKeys(Call& call) {
  KeyMatcher matcher{call.CompilePattern(call.args[1])};
  matcher.ScanKeys(call, ScanCursor(), SIZE_MAX);
  matcher.WriteReply(call);
}

void HandleScan(Call& call) {
  std::optional<std::uint64_t> cursor = ParseNumber<std::uint64_t>(call.args[1]);
  if (!cursor) throw CommandError{"ERR invalid cursor"};
  std::string_view pattern = "*";
  std::int64_t count = 10;
  bool include_strings = true;
  for (OptionParser options(call.args.subspan(2)); !options.empty();) {
    if (options.Accept("match")) {
      pattern = options.TakeArgument();
    } else if (options.Accept("type")) {
      include_strings = MatchesKeyword(options.TakeArgument(), "string");
    } else if (options.Accept("count")) {
      count = ToInteger(options.TakeArgument());
      if (count < 1) throw CommandError{kSyntaxError};
    } else {
      throw CommandError{kSyntaxError};
    }
  }
  KeyMatcher matcher{call.CompilePattern(pattern)};
  cursor = include_strings ? matcher.ScanKeys(call, ScanCursor(*cursor), count) : 0;
  call.reply.BeginArray(2);
  call.reply.WriteString(std::to_string(*cursor));
  matcher.WriteReply(call);
}

void HandleRandomkey(Call& call) {
  constexpr std::size_t kCandidates = 16;
  const std::int64_t now_ns = ReadClockNs();
  FastRandom random(HashBytes("", now_ns));
  std::vector<std::string> keys;
  // Scan from a random cursor to the end, then from the start if more candidates are needed.
  for (ScanCursor cursor : {ScanCursor(ScanCursor::MakeSequential().token() + random.Next()),
                            ScanCursor::MakeSequential()}) {
    while (keys.size() < kCandidates && !cursor.done()) {
      call.RunUnlocked(kKeysPerScanBatch * kCacheLine, [] {});
      call.store().Scan(cursor, kCandidates, keys);
    }
  }
  keys.empty() ? call.reply.WriteNull()
               : call.reply.WriteString(keys[random.NextBelow(keys.size())]);
}

// Also handles FLUSHDB.
void HandleFlushall(Call& call) {
  RequireFlushMode(OptionParser(call.args.subspan(1)));
  call.MoveToWorker();
  const std::uint64_t deleted = call.engine().DeleteKeys({}, call.MakeRelockFn());
  call.RunUnlocked(Call::kBytesPerYield, [&] {
    LogInfo("{} flushed every key ({} deleted)", call.session.Describe(), deleted);
  });
  call.reply.WriteOk();
}

// Copies `source` (argument 1) to argument 2. False if `only_if_absent` and that key exists.
bool CopyEntry(Call& call, const Entry& source, bool only_if_absent) {
  const Key target = call.GetKey(2);
  if (only_if_absent && call.Peek(target)) return false;
  if (source.header.value_size() >= Call::kBytesPerYield) call.MoveToWorker();
  // The write may evict `source`, which must not restart the command.
  call.DisableYielding();
  call.Write(target, call.CopyValue(call.GetKey(1), source), {.deadline = source.header.deadline});
  call.store().SetFrequency(target, kInitialFrequency);
  return true;
}

bool RenameKey(Call& call, bool only_if_absent) {
  const Key source = call.GetKey(1);
  const std::optional<Entry> entry = call.Peek(source);
  if (!entry) throw CommandError{"ERR no such key"};
  if (call.args[1] == call.args[2] || !CopyEntry(call, *entry, only_if_absent)) return false;
  call.store().Delete(source);
  return true;
}

void HandleRename(Call& call) {
  RenameKey(call, false);
  call.reply.WriteOk();
}

void HandleRenamenx(Call& call) { call.reply.WriteInteger(RenameKey(call, true) ? 1 : 0); }

void HandleCopy(Call& call) {
  bool replace = false;
  for (OptionParser options(call.args.subspan(3)); !options.empty();) {
    if (options.Accept("replace")) {
      replace = true;
    } else if (options.Accept("db")) {
      RequireDatabaseZero(options.TakeArgument());
    } else {
      throw CommandError{kSyntaxError};
    }
  }
  if (call.args[1] == call.args[2]) {
    throw CommandError{"ERR source and destination objects are the same"};
  }
  const std::optional<Entry> entry = call.Read(call.GetKey(1));
  call.reply.WriteInteger(entry && CopyEntry(call, *entry, !replace) ? 1 : 0);
}

// Replies with null for an absent key.
std::optional<KeyInfo> InspectKeyOrReplyNull(Call& call) {
  const Key key = call.GetKey(2);
  if (call.Probe(key)) return call.store().Inspect(key);
  call.reply.WriteNull();
  return std::nullopt;
}

CommandError MakeNotTrackedError(const std::string& cause) {
  return {"ERR An LFU maxmemory policy is " + cause +
          " not tracked. Please note that when switching between policies at runtime LRU and LFU "
          "data will take some time to adjust."};
}

void HandleObjectIdletime(Call& call) {
  const std::optional<KeyInfo> info = InspectKeyOrReplyNull(call);
  if (!info) return;
  if (!info->idle) throw MakeNotTrackedError("selected, idle time");
  call.reply.WriteInteger(duration_cast<std::chrono::seconds>(*info->idle).count());
}

void HandleObjectFreq(Call& call) {
  const std::optional<KeyInfo> info = InspectKeyOrReplyNull(call);
  if (!info) return;
  if (!info->frequency) throw MakeNotTrackedError("not selected, access frequency");
  call.reply.WriteInteger(*info->frequency);
}

// Values are never encoded or shared between keys.
void HandleObjectEncoding(Call& call) {
  if (InspectKeyOrReplyNull(call)) call.reply.WriteString("raw");
}

void HandleObjectRefcount(Call& call) {
  if (InspectKeyOrReplyNull(call)) call.reply.WriteInteger(1);
}

void HandleMemoryUsage(Call& call) {
  for (OptionParser options(call.args.subspan(3)); !options.empty();) {
    if (!options.Accept("samples") || ToInteger(options.TakeArgument()) < 0)
      throw CommandError{kSyntaxError};
  }
  const std::optional<KeyInfo> info = call.store().Inspect(call.GetKey(2));
  constexpr std::uint64_t kIndexBytes = Index::kBytesPerBucket / kSlotsPerBucket;
  info ? call.reply.WriteInteger(info->memory_bytes + kIndexBytes) : call.reply.WriteNull();
}

ValueSize PredictCopySize(Arguments /*args*/, ValueSize old_size) { return old_size; }

using enum Permission;
constexpr auto kKeyCommands = std::to_array<Command>({
    {"copy", -3, kWrite, HandleCopy, kTwoKeys, kAllocatesMemory, PredictCopySize},
    {"dbsize", 1, kRead, HandleDbsize},
    {"del", -2, kWrite, HandleDel, kAllKeys},
    {"exists", -2, kRead, HandleExistsOrTouch<&Call::Probe>, kAllKeys},
    {"flushall", -1, kAdmin, HandleFlushall},
    {"flushdb", -1, kAdmin, HandleFlushall},
    {"keys", 2, kRead, HandleKeys},
    MakeParentCommand("memory"),
    {"memory|help", 2, kRead, HandleHelp},
    {"memory|usage", -3, kRead, HandleMemoryUsage, kKeyAfterSubcommand},
    MakeParentCommand("object"),
    {"object|encoding", 3, kRead, HandleObjectEncoding, kKeyAfterSubcommand},
    {"object|freq", 3, kRead, HandleObjectFreq, kKeyAfterSubcommand},
    {"object|help", 2, kRead, HandleHelp},
    {"object|idletime", 3, kRead, HandleObjectIdletime, kKeyAfterSubcommand},
    {"object|refcount", 3, kRead, HandleObjectRefcount, kKeyAfterSubcommand},
    {"randomkey", 1, kRead, HandleRandomkey},
    {"rename", 3, kWrite, HandleRename, kTwoKeys, 0, PredictCopySize},
    {"renamenx", 3, kWrite, HandleRenamenx, kTwoKeys, 0, PredictCopySize},
    {"scan", -2, kRead, HandleScan},
    {"touch", -2, kRead, HandleExistsOrTouch<&Call::Read>, kAllKeys, kHasSideEffect},
    {"type", 2, kRead, HandleType, kOneKey},
    {"unlink", -2, kWrite, HandleDel, kAllKeys},
});

}  // namespace

CommandGroup GetKeyCommands() { return kKeyCommands; }

}  // namespace larder::resp
