#include "tests/daemon/eviction/test_store.h"

#include <fcntl.h>

#include <algorithm>
#include <stdexcept>

#include "tests/support/seed.h"

namespace larder::test {
namespace {

constexpr std::int64_t kStartMs = 60'000;

}  // namespace

TestStore::TestStore(std::string_view policy, std::uint64_t maxmemory)
    : seed_(GetTestSeed()),
      maxmemory_(maxmemory),
      store_(std::in_place, SegmentFile::CreatePrivate(kMinSegmentBytes, seed_), kStartMs, seed_) {
  SetPolicy(policy);
}

void TestStore::SetPolicy(std::string_view policy) {
  settings_.policy = *FindPolicy(policy);
  store_->Configure(maxmemory_, settings_);
}

void TestStore::AdvanceTime(std::chrono::milliseconds duration, int step_count) {
  const std::int64_t start_ms = store_->now_ms();
  for (int step = 1; step <= step_count; ++step)
    store_->SetTime(start_ms + duration.count() * step / step_count);
}

void TestStore::Restart(std::chrono::milliseconds downtime) {
  UniqueFd file(::fcntl(store_->segment().fd(), F_DUPFD_CLOEXEC, 0));
  const std::int64_t now_ms = store_->now_ms() + downtime.count();
  store_->SaveHistory();
  store_.reset();
  store_.emplace(SegmentFile::Adopt(std::move(file)), now_ms, seed_);
  store_->Configure(maxmemory_, settings_);
}

Status TestStore::Set(std::uint64_t key, const WriteOptions& options, std::size_t size) {
  return store_->Set(store_->MakeKey(std::to_string(key)), std::string(size, 'v'), options);
}

void TestStore::Fill(std::uint64_t first, std::uint64_t end, const WriteOptions& options) {
  for (std::uint64_t key = first; key < end; ++key) {
    if (Set(key, options) != Status::kOk)
      throw std::runtime_error("Set failed for key " + std::to_string(key));
  }
}

bool TestStore::Get(std::uint64_t key) {
  return store_->Get(store_->MakeKey(std::to_string(key))).has_value();
}

bool TestStore::ReadThrough(std::uint64_t key, std::size_t size) {
  if (Get(key)) return true;
  if (Set(key, {}, size) != Status::kOk)
    throw std::runtime_error("Set failed for key " + std::to_string(key));
  return false;
}

std::optional<KeyInfo> TestStore::Inspect(std::uint64_t key) {
  return store_->Inspect(store_->MakeKey(std::to_string(key)));
}

void TestStore::SetIdleTime(std::uint64_t key, std::chrono::milliseconds idle) {
  store_->SetIdleTime(store_->MakeKey(std::to_string(key)), idle);
}

void TestStore::SetFrequency(std::uint64_t key, std::uint8_t frequency) {
  store_->SetFrequency(store_->MakeKey(std::to_string(key)), frequency);
}

std::uint64_t TestStore::CountPresent(std::uint64_t first, std::uint64_t end) {
  std::uint64_t present_count = 0;
  for (std::uint64_t key = first; key < end; ++key) present_count += Inspect(key) ? 1 : 0;
  return present_count;
}

WriteOptions TestStore::MakeTtlOptions() const {
  return {.deadline = store_->now_ms() + std::chrono::milliseconds(std::chrono::hours(1)).count()};
}

std::uint64_t TestStore::GetStat(std::string_view name) {
  Stats stats;
  store_->AppendStats(stats);
  const auto found = std::ranges::find(stats, name, &larder::Stat::name);
  if (found == stats.end()) throw std::runtime_error("no stat " + std::string(name));
  return std::get<std::uint64_t>(found->value);
}

void TestStore::CorruptAccessWords(const std::function<AccessWord()>& generate_word) {
  const SegmentView& segment = store_->segment().view();
  for (const Table& table : {segment.geometry().table(), segment.geometry().next_table()}) {
    const SlotId end = (table.first_bucket + table.home_count + Index::kOverflowBuckets) * kLanes;
    for (SlotId id = table.first_bucket * kLanes; id < end; ++id)
      segment.words[id] = generate_word();
  }
}

}  // namespace larder::test
