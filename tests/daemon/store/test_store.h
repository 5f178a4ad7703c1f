#pragma once

#include <fcntl.h>

#include <optional>
#include <string>

#include "daemon/store/store.h"
#include "proto/segment/lookup.h"
#include "tests/support/local_cache.h"

namespace larder::test {

// A Store on a private segment, with a manual clock.
class TestStore {
 public:
  TestStore(std::uint64_t maxmemory, std::string_view policy, std::uint64_t seed)
      : maxmemory_(maxmemory), eviction_{.policy = *FindPolicy(policy)}, seed_(seed) {
    store_.emplace(SegmentFile::CreatePrivate(kMinSegmentBytes, seed), now_ms_, seed);
    store_->Configure(maxmemory_, eviction_);
    file_ = UniqueFd(::dup(store_->segment().fd()));
  }

  Store* operator->() { return &*store_; }
  Store& operator*() { return *store_; }
  int fd() const { return file_.get(); }

  // Destroys the store without saving state, like a kill between two operations.
  void SimulateCrash() { store_.reset(); }
  // Throws CorruptSegmentError.
  void Reopen() {
    SimulateCrash();
    store_.emplace(SegmentFile::Adopt(UniqueFd(::dup(fd()))), now_ms_, seed_);
    store_->Configure(maxmemory_, eviction_);
  }

  std::int64_t now_ms() const { return now_ms_; }
  void AdvanceTime(std::int64_t duration_ms) { store_->SetTime(now_ms_ += duration_ms); }
  void RunMaintenance() {
    while (store_->Maintain()) {
    }
  }

  Status Set(std::string_view key, std::string_view value, const WriteOptions& options = {}) {
    return store_->Set(store_->MakeKey(key), value, options);
  }

  // Uses the clients' lookup routine instead of Store::Get.
  std::optional<std::string> Read(std::string_view key, EntryHeader* header_out = nullptr) {
    const SegmentView& view = store_->segment().view();
    ReaderSlot reader{};
    EntryHeader header;
    std::string value;
    const SlotId id = LookUpKey(
        view, reader, key, view.HashKey(key), header,
        [this](Deadline deadline) { return HasPassed(deadline, now_ms_); },
        [&](std::size_t size) {
          value.resize(size);
          return value.data();
        });
    if (header_out != nullptr) *header_out = header;
    return id == kNoSlot ? std::nullopt : std::optional(value);
  }

  std::uint64_t GetStat(std::string_view name) {
    Stats stats;
    store_->AppendStats(stats);
    return GetStatValue(stats, name);
  }

 private:
  std::uint64_t maxmemory_;
  EvictionSettings eviction_;
  std::uint64_t seed_;
  std::int64_t now_ms_ = 1'000'000;
  UniqueFd file_;
  std::optional<Store> store_;
};

}  // namespace larder::test
