// Writer and reader latency while the daemon reorganises its memory. Both run in short intervals,
// between which the daemon's stats give the progress.

#include <algorithm>
#include <thread>

#include "proto/text/format.h"
#include "tests/bench/cases/cases.h"
#include "tests/bench/stores/larder.h"

namespace larder::bench {
namespace {

using namespace std::chrono_literals;
using Stats = std::map<std::string, double>;

// The reader's and the writer's keys. The bulk keys come after them and are the ones reorganised.
constexpr std::size_t kHotKeyCount = 1000;
constexpr KeyId kFirstBulkKey = kHotKeyCount;
constexpr std::size_t kBulkKeyCount = 1'000'000;
constexpr std::size_t kPauseValueSize = 100;
constexpr std::uint64_t kMemory = 512 * kMebibyte;
// Measuring stops at kFinishedFraction of the work, and is invalid below kMinObservedFraction.
constexpr double kFinishedFraction = 0.9;
constexpr double kMinObservedFraction = 0.25;
constexpr int kMaxIntervals = 100;

enum ColumnIndex : std::uint8_t { kWriteP999, kReadSlowdown = 5 };

// The daemon, and the bulk keys in it.
class BulkKeys {
 public:
  BulkKeys(std::string dir, std::size_t key_count)
      : dir_(std::move(dir)), client_(OpenClient(dir_)), key_count_(key_count) {}

  const std::string& dir() const { return dir_; }
  double key_count() const { return static_cast<double>(key_count_); }

  void Fill() {
    std::vector<ValueGenerator> batch(kBatch, ValueGenerator(kPauseValueSize));
    ForEachKey([&](KeyId id, std::string_view key) {
      return Write::Set(key, batch[id % kBatch].Generate(id), {.ttl = kTtl});
    });
  }

  // Applies `make_write(id, key)` for each key.
  void ForEachKey(const std::function<Write(KeyId, std::string_view)>& make_write) {
    std::array<Key, kBatch> keys;
    std::vector<Write> writes;
    for (KeyId id = kFirstBulkKey; id < kFirstBulkKey + key_count_;) {
      writes.clear();
      for (std::size_t i = 0; i < kBatch && id < kFirstBulkKey + key_count_; ++i, ++id) {
        keys[i].Assign(id);
        writes.push_back(make_write(id, keys[i].view()));
      }
      ApplyAll(client_, writes);
    }
  }

 private:
  static constexpr std::size_t kBatch = 256;

  std::string dir_;
  Client client_;
  std::size_t key_count_;
};

// Returns the completed fraction of an event's work, from 0 to 1.
using ProgressFunction = std::function<double(const Stats&)>;

// For work that changes `stat` from `from` to `to`.
ProgressFunction MakeProgressFunction(const std::string& stat, double from, double to) {
  return
      [=](const Stats& now) { return std::clamp((now.at(stat) - from) / (to - from), 0.0, 1.0); };
}

// The writer does the work here, by inserting.
ProgressFunction StartGrowth(BulkKeys& bulk_keys) {
  const double before = GetDaemonStats(bulk_keys.dir()).at("keys");
  return MakeProgressFunction("keys", before, before + bulk_keys.key_count());
}

ProgressFunction StartExpiry(BulkKeys& bulk_keys) {
  // A trial pass measures how far ahead the common deadline must be.
  const Clock::time_point trial_start = Clock::now();
  bulk_keys.ForEachKey([](KeyId, std::string_view key) { return Write::Expire(key, kTtl); });
  const double before = GetDaemonStats(bulk_keys.dir()).at("keys");
  const Clock::time_point deadline = Clock::now() + 2 * (Clock::now() - trial_start) + 100ms;
  bulk_keys.ForEachKey([&](KeyId, std::string_view key) {
    const auto remaining = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    return Write::Expire(key, std::max(remaining, 1ms));
  });
  std::this_thread::sleep_until(deadline - 30ms);
  return MakeProgressFunction("keys", before, before - bulk_keys.key_count());
}

// The writer does the work here too. Its small values replace large ones at random, which leaves
// holes in every page, so resident memory falls only as the daemon moves entries together.
ProgressFunction StartDefragmentation(BulkKeys& bulk_keys) {
  const double before = GetDaemonStats(bulk_keys.dir()).at("segment_resident_bytes");
  return MakeProgressFunction("segment_resident_bytes", before, 0.6 * before);
}

ProgressFunction StartShrinking(BulkKeys& bulk_keys) {
  const double before = GetDaemonStats(bulk_keys.dir()).at("used_memory");
  const std::uint64_t limit = std::max(static_cast<std::uint64_t>(before / 4), kMebibyte);
  ChangeSetting(bulk_keys.dir(), "maxmemory", std::to_string(limit));
  return MakeProgressFunction("used_memory", before, static_cast<double>(limit));
}

constexpr Workload MakeBulkWrites(std::size_t key_count, std::size_t value_size) {
  return {.pattern = {.key_count = key_count, .write_percent = 100, .first_key = kFirstBulkKey},
          .value_size = value_size};
}

constexpr Workload kPacedWrites = {.pattern = {.key_count = kHotKeyCount, .write_percent = 100},
                                   .value_size = kPauseValueSize,
                                   .calls_per_millisecond = 20};

struct Event {
  const char* name;
  ProgressFunction (*start)(BulkKeys&);
  Workload writes = kPacedWrites;
  bool starts_full = true;
  ExpectedResult reads = ExpectedResult::kHits;
};

constexpr std::array<Event, 4> kEvents = {{
    {.name = "pause/index-growth",
     .start = StartGrowth,
     .writes = MakeBulkWrites(4 * kBulkKeyCount, kPauseValueSize),
     .starts_full = false},
    {.name = "pause/mass-expiry", .start = StartExpiry},
    {.name = "pause/defragmentation",
     .start = StartDefragmentation,
     .writes = MakeBulkWrites(kBulkKeyCount, 16)},
    {.name = "pause/shrinking", .start = StartShrinking, .reads = ExpectedResult::kEither},
}};

struct Latencies {
  Histogram writes;
  Histogram reads;

  void MeasureInterval(WorkerPool& writer, WorkerPool& reader, Clock::duration length) {
    reader.BeginInterval({MeasurementInterval::Kind::kLatency, length});
    writes.Merge(writer.Run({MeasurementInterval::Kind::kLatency, length}).latencies);
    reads.Merge(reader.FinishInterval().latencies);
  }
};

Row MeasureEvent(Bench& bench, const Event& event, const LoadedStore& larder) {
  PrintProgress(event.name);
  BulkKeys bulk_keys(larder.store->GetAddress(), bench.ScaleKeys(kBulkKeyCount));
  if (event.starts_full) bulk_keys.Fill();

  // The reader sleeps between bursts, so that it leaves the cores to the writer and the daemon.
  // The bursts are long, so that the cold read after each sleep stays out of the p99.
  WorkerPool reader = bench.StartWorkers(larder.endpoint(), {.pattern = {.key_count = kHotKeyCount},
                                                             .value_size = kPauseValueSize,
                                                             .expected = event.reads,
                                                             .calls_per_millisecond = 500});
  WorkerPool writer = bench.StartWorkers(larder.endpoint(), event.writes);
  // Before the event the writer is as busy as during it, but only overwrites the reader's keys.
  Workload overwrites = kPacedWrites;
  overwrites.calls_per_millisecond = event.writes.calls_per_millisecond;
  WorkerPool overwriter = bench.StartWorkers(larder.endpoint(), overwrites);

  const Clock::duration interval = 2 * bench.options().interval;
  reader.WarmUp(interval / 4);
  Latencies baseline;
  baseline.MeasureInterval(overwriter, reader, 3 * interval);

  const ProgressFunction get_progress = event.start(bulk_keys);
  const double initial_progress = get_progress(GetDaemonStats(bulk_keys.dir()));
  const Clock::time_point start = Clock::now();
  Latencies during;
  double progress = 0;
  do {
    during.MeasureInterval(writer, reader, interval);
    progress = get_progress(GetDaemonStats(bulk_keys.dir()));
  } while (progress < kFinishedFraction && Clock::now() - start < kMaxIntervals * interval);

  // Returns infinity, which fails the target, if too little of the event was observed.
  const double observed = progress - initial_progress;
  const auto if_observed = [&](double metric) {
    return observed >= kMinObservedFraction ? metric : std::numeric_limits<double>::infinity();
  };
  return {event.name,
          kLarder,
          {if_observed(during.writes.GetQuantile(0.999)), baseline.writes.GetQuantile(0.999),
           during.writes.GetQuantile(1), during.reads.GetQuantile(0.99),
           baseline.reads.GetQuantile(0.99),
           if_observed(during.reads.GetQuantile(0.99) / baseline.reads.GetQuantile(0.99)),
           100 * observed, 1e9 * ToSeconds(Clock::now() - start)}};
}

}  // namespace

void RunPauses(Bench& bench) {
  Report& report = bench.report();
  Table& table = report.AddTable("Pauses", MetricDirection::kLowerIsBetter,
                                 {{"write_p999_ns", "write p99.9", Unit::kNanoseconds},
                                  {"quiet_write_p999_ns", "before", Unit::kNanoseconds},
                                  {"write_max_ns", "worst write", Unit::kNanoseconds},
                                  {"read_p99_ns", "read p99", Unit::kNanoseconds},
                                  {"quiet_read_p99_ns", "before", Unit::kNanoseconds},
                                  {"read_slowdown", "ratio", Unit::kRatio},
                                  {"seen_percent", "work seen", Unit::kPercent},
                                  {"duration_ns", "in", Unit::kNanoseconds}});
  table.compares_stores = false;
  for (const Event& event : kEvents) {
    if (!bench.options().is_selected(event.name, true)) continue;
    for (const LoadedStore& larder : bench.Load(
             {.key_count = kHotKeyCount, .memory_limit = kMemory, .store_names = {kLarder}})) {
      table.rows.push_back(MeasureEvent(bench, event, larder));
    }
    bench.Unload();
    report.AddMaxTarget(FormatText("{}: write p99.9", event.name), 1e6,
                        table.GetMetric(event.name, kLarder, kWriteP999), Unit::kNanoseconds);
    report.AddMaxTarget(FormatText("{}: read p99 ÷ before", event.name), 2,
                        table.GetMetric(event.name, kLarder, kReadSlowdown), Unit::kRatio);
  }
}

}  // namespace larder::bench
