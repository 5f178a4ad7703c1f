#pragma once

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "client/cli/control.h"
#include "client/cli/dump/block.h"
#include "client/cli/dump/format.h"

namespace larder::cli::dump {

// Converts access words, which only the daemon can decode, into idle times and frequencies. Entries
// share few distinct words, so the results are cached.
class HistoryDecoder {
 public:
  explicit HistoryDecoder(ControlClient& control) : control_(control) {}

  // Rewrites the histories in a block from EntryCollector. After a failed request, uncached words
  // decode to kNone.
  void Decode(Block& block) {
    if (std::abs(block.time_ms - last_reset_ms_) > kHistoryCacheTtlMs) {
      history_by_word_.clear();
      last_reset_ms_ = block.time_ms;
    }
    const auto rewrite = [&](char* position, const DecodedHistory& decoded) {
      auto record = ReadStruct<EntryRecord>(position);
      record.history_kind = decoded.kind;
      record.history = decoded.kind == HistoryKind::kIdleMs
                           ? std::clamp<std::int64_t>(block.time_ms - decoded.value, 0, UINT32_MAX)
                           : decoded.value;
      std::memcpy(position, &record, sizeof record);
    };

    v1::DecodeHistoryRequest request;
    std::vector<char*> pending_records;
    for (char* position = block.data(); position != block.data() + block.size();) {
      const auto record = ReadStruct<EntryRecord>(position);
      const std::uint32_t word = record.history;
      const auto [cached, is_new] = history_by_word_.try_emplace(word);
      if (is_new) request.add_words(word);
      if (cached->second.kind == HistoryKind::kNone) {
        pending_records.push_back(position);
      } else {
        rewrite(position, cached->second);
      }
      if (request.words_size() == kWordsPerCall) FetchHistories(std::exchange(request, {}));
      position += record.total_bytes();
    }
    FetchHistories(request);
    for (char* position : pending_records)
      rewrite(position, history_by_word_.at(+ReadStruct<EntryRecord>(position).history));
  }

  bool failed() const { return failed_; }

 private:
  // Cached results go stale as frequencies decay and policies change. This also bounds the table.
  static constexpr std::int64_t kHistoryCacheTtlMs = 1000;
  // Well within the daemon's limit on a request.
  static constexpr int kWordsPerCall = 16'384;

  struct DecodedHistory {
    HistoryKind kind = HistoryKind::kNone;
    std::int64_t value = 0;  // A frequency, or the Unix time of the last access.
  };

  void FetchHistories(const v1::DecodeHistoryRequest& request) {
    if (failed_ || request.words().empty()) return;
    v1::DecodeHistoryResponse response;
    try {
      response = control_.Call(&ControlStub::DecodeHistory, request);
    } catch (const std::runtime_error&) {
      failed_ = true;  // The dump continues without access history.
    }
    const std::int64_t now_ms = GetWallClockMs();
    for (int i = 0; i < request.words_size(); ++i) {
      DecodedHistory& decoded = history_by_word_.at(request.words(i));
      if (i < response.frequencies_size()) {
        decoded = {HistoryKind::kFrequency, response.frequencies(i)};
      } else if (i < response.idle_ms_size()) {
        decoded = {HistoryKind::kIdleMs, now_ms - static_cast<std::int64_t>(response.idle_ms(i))};
      }
    }
  }

  ControlClient& control_;
  boost::unordered_flat_map<std::uint32_t, DecodedHistory> history_by_word_;
  std::int64_t last_reset_ms_ = 0;
  bool failed_ = false;
};

}  // namespace larder::cli::dump
