#include "tests/faults/chaos_worker.h"

#include "tests/faults/harness/fault_test_daemon.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

using std::to_string;
using History = ChaosHistory;

constexpr std::uint32_t kMaxBatchSize = 32;

std::string MakeKeyName(std::uint32_t key) {
  return "key" + to_string(key) + std::string(key % 23, '.');
}

void RaiseMinVersion(std::atomic<std::uint64_t>& min_version, std::uint64_t version) {
  for (std::uint64_t current = min_version;
       current < version && !min_version.compare_exchange_weak(current, version);) {
  }
}

}  // namespace

// Covers inline values, values with a body, and values that are sent in chunks.
std::size_t ChaosWorker::GenerateValueSize() {
  const std::uint32_t rank = random_.NextBelow(1000);
  const std::uint32_t limit = rank < 800 ? 200 : rank < 970 ? 4000 : rank < 998 ? 40'000 : 300'000;
  return kMinCheckedValueSize + random_.NextBelow(limit);
}

Write ChaosWorker::BeginWrite(std::uint32_t key, bool remove, std::string& name,
                              std::string& value) {
  History::Key& record = history_.keys[key];
  const std::uint64_t version = record.started_version + 2;
  const bool short_ttl = key < History::kMutableKeyCount && random_.NextBelow(16) == 0;
  if (remove || short_ttl) record.removal_version = version;
  record.started_version = version;
  name = MakeKeyName(key);
  if (remove) return Write::Delete(name);
  value = MakeValue(name, version, GenerateValueSize());
  SetOptions options;
  if (short_ttl || random_.NextBelow(4) == 0) {
    options.ttl =
        short_ttl ? std::chrono::milliseconds(1 + random_.NextBelow(50)) : std::chrono::days(30);
  }
  return Write::Set(name, value, options);
}

void ChaosWorker::FinishWrite(std::uint32_t key, const Result<std::int64_t>& result) {
  if (result) {
    RaiseMinVersion(history_.keys[key].min_version, history_.keys[key].started_version);
    ++history_.writes;
  } else if (GetErrorCode(result) == ErrorCode::kOutcomeUnknown) {
    ++history_.unknown_outcomes;
  } else if (!result.error().message.contains("this process stalled")) {
    GetValueOrThrow(result);
  }
}

void ChaosWorker::WriteImmutableKeys() {
  std::string name;
  for (std::uint32_t key = History::kMutableKeyCount; key < History::kKeyCount; ++key) {
    FinishWrite(key, client_.Apply(std::array{BeginWrite(key, false, name, value_)}).front());
  }
}

void ChaosWorker::WriteRandomKeys(unsigned writer) {
  const bool hot = random_.NextBelow(3) == 0;
  const std::uint32_t owned_key_count =
      (hot ? History::kHotKeyCount : History::kMutableKeyCount) / History::kWriterCount;
  const std::uint32_t first = random_.NextBelow(owned_key_count);
  const auto get_key = [&](std::uint32_t i) {
    return (first + i) % owned_key_count * History::kWriterCount + writer;
  };
  const std::uint32_t count = 1 + random_.NextBelow(hot ? 4 : kMaxBatchSize);
  std::array<std::string, kMaxBatchSize> names;
  std::array<std::string, kMaxBatchSize> values;
  std::vector<Write> writes;
  for (std::uint32_t i = 0; i < count; ++i) {
    const bool remove = (history_.draining && !hot) || random_.NextBelow(10) == 0;
    writes.push_back(BeginWrite(get_key(i), remove, names[i], values[i]));
  }
  const std::vector<Result<std::int64_t>> results = client_.Apply(writes);
  for (std::uint32_t i = 0; i < count; ++i) FinishWrite(get_key(i), results[i]);
  CheckKey(get_key(0));
  if (hot) IncrementCounter(writer);
}

void ChaosWorker::IncrementCounter(unsigned writer) {
  History::Counter& counter = history_.counters[writer];
  const std::int64_t max_value = ++counter.max_value;
  const Result<std::int64_t> result = client_.Increment("counter" + to_string(writer));
  if (GetErrorCode(result) == ErrorCode::kOutcomeUnknown) {
    ++history_.unknown_outcomes;
    return;
  }
  const std::int64_t sum = GetValueOrThrow(result);
  if (sum > max_value || (sum <= counter.min_value && !history_.evicting)) {
    throw std::runtime_error("Increment returned " + to_string(sum) + ", expected " +
                             to_string(counter.min_value + 1) + " to " + to_string(max_value));
  }
  counter.min_value = sum;
  counter.max_value = sum;
}

void ChaosWorker::CheckKey(std::uint32_t key) {
  History::Key& record = history_.keys[key];
  const std::string name = MakeKeyName(key);
  const std::uint64_t min_version = record.min_version;
  const bool hit = client_.Get(name, value_);
  const std::uint64_t max_version = record.started_version;
  const auto fail = [&](const std::string& actual) {
    throw std::runtime_error(name + " read as " + actual + " between versions " +
                             to_string(min_version) + " and " + to_string(max_version));
  };
  ++history_.reads;
  if (hit) {
    const std::optional<std::uint64_t> version = CheckValue(name, value_);
    if (!version) fail(to_string(value_.size()) + " wrong bytes");
    if (*version < min_version || *version > max_version) fail("version " + to_string(*version));
    RaiseMinVersion(record.min_version, *version);
    ++history_.hits;
  } else if (!history_.evicting && record.removal_version < min_version / 2 * 2) {
    fail("a miss");
  } else if (min_version == max_version) {
    // The last write was applied and has been removed, so it must not reappear.
    RaiseMinVersion(record.min_version, min_version + 1);
  }
}

void ChaosWorker::ReadRandomKeys() {
  for (int i = 0; i < 16; ++i) {
    CheckKey(random_.NextBelow(i % 2 == 0 ? History::kHotKeyCount : History::kKeyCount));
  }
}

void ChaosWorker::ReadAllKeys() {
  for (std::uint32_t key = 0; key < History::kKeyCount; ++key) CheckKey(key);
}

}  // namespace larder::test
