#include "tests/daemon/frontends/upstream/history.h"

#include <algorithm>
#include <map>

#include "tests/support/values.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kNeverWritten = ~std::uint64_t{0};
constexpr std::size_t kMaxReportBytes = 1000;

}  // namespace

HistoryChecker::HistoryChecker(const std::array<Host*, kHostCount>& hosts,
                               std::vector<std::string> keys) {
  for (std::string& name : keys) keys_.push_back({std::move(name), {{kNoHost, kAbsent}}});
  for (std::size_t host = 0; host < kHostCount; ++host) {
    Client& client = hosts[host]->client();
    threads_.emplace_back([this, &client, host] { RunWriter(client, host); });
    // One thread per key, so that a blocked read cannot hide a stale value of another key.
    for (KeyHistory& key : keys_)
      threads_.emplace_back([this, &client, &key, host] { RunReader(client, host, key); });
  }
}

void HistoryChecker::Stop() {
  stopping_ = true;
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void HistoryChecker::RunWriter(Client& client, std::size_t host) {
  for (std::size_t key_index = host; !stopping_; key_index += kHostCount) {
    std::this_thread::sleep_for(2ms);
    KeyHistory& key = keys_[key_index % keys_.size()];
    const std::lock_guard write_lock(write_mutexes_[host]);
    Event write{host, ++last_version_, Clock::now()};
    const Result<void> result = client.Set(key.name, MakeValue(key.name, write.version, 64));
    write.end = result ? Clock::now() : Clock::time_point::max();
    const std::lock_guard lock(mutex_);
    if (result || result.error().code == ErrorCode::kOutcomeUnknown) key.writes.push_back(write);
  }
}

void HistoryChecker::RunReader(const Client& client, std::size_t host, KeyHistory& key) {
  std::string value;
  while (!stopping_) {
    std::this_thread::sleep_for(2ms);
    Event read{host, kAbsent, Clock::now()};
    if (client.Get(key.name, value)) {
      read.version = CheckValue(key.name, value).value_or(kNeverWritten);
    } else if (client.ReadError()) {
      continue;
    }
    read.end = Clock::now();
    const std::lock_guard lock(mutex_);
    key.reads.push_back(read);
    key.last_read_versions[host] = read.version;
  }
}

void HistoryChecker::RecordDeleteAll(const std::function<void()>& action) {
  const Clock::time_point start = Clock::now();
  action();
  const std::lock_guard lock(mutex_);
  for (KeyHistory& key : keys_) key.writes.push_back({kNoHost, kAbsent, start, Clock::now()});
}

void HistoryChecker::RunBetweenWrites(const std::function<void()>& action) {
  const std::scoped_lock write_locks(write_mutexes_[0], write_mutexes_[1]);
  action();
}

bool HistoryChecker::WaitForProgress() {
  const std::uint64_t before = last_version_;
  return WaitUntil([&] {
    const std::lock_guard lock(mutex_);
    return std::ranges::all_of(keys_, [&](const KeyHistory& key) {
      return std::ranges::min(key.last_read_versions) > before;
    });
  });
}

bool HistoryChecker::IsPossibleSource(const KeyHistory& key, const Event& write, const Event& read,
                                      Clock::duration max_stale) {
  auto later = std::ranges::upper_bound(key.writes, write.end, {}, &Event::start);
  for (; later != key.writes.end() && later->start < read.start; ++later) {
    if (later->end < read.start - (later->host == read.host ? 0s : max_stale)) return false;
  }
  return write.start <= read.end;
}

std::string HistoryChecker::FindViolations(Clock::duration max_stale) {
  Stop();
  std::string violations;
  for (KeyHistory& key : keys_) {
    std::ranges::sort(key.writes, {}, &Event::start);
    std::multimap<std::uint64_t, Event> by_version;
    for (const Event& write : key.writes) by_version.emplace(write.version, write);
    for (const Event& read : key.reads) {
      const auto [first, last] = by_version.equal_range(read.version);
      const auto is_possible_source = [&](const auto& write) {
        return IsPossibleSource(key, write.second, read, max_stale);
      };
      if (std::any_of(first, last, is_possible_source) || violations.size() > kMaxReportBytes)
        continue;
      violations += "host " + std::to_string(read.host) + " read version " +
                    std::to_string(read.version) + " of " + key.name + "\n";
    }
  }
  return violations;
}

}  // namespace larder::test
