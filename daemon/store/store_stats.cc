#include "daemon/store/store.h"

namespace larder {

void Store::AppendStats(Stats& stats) {
  using enum Stat::Kind;
  Heap& heap = keys_.heap();
  const Index& index = keys_.index();
  const Arena::Statistics arena = heap.Reconcile();
  stats.append_range(std::initializer_list<Stat>{
      {"keys", kGauge, index.size(), "Keys held, with expired ones not yet reclaimed"},
      {"keys_with_ttl", kGauge, index.size_with_ttl(), "Keys that have a TTL"},
      {"used_memory", kBytes, limiter_.used_bytes(), "Memory counted against maxmemory"},
      {"maxmemory", kBytes, maxmemory(), "The limit on used_memory"},
      {"maxmemory_policy", kGauge, std::string(history_.settings().policy.name),
       "What happens at the limit"},
      {"evicted_keys", kCounter, limiter_.evicted_count(), "Keys evicted to free memory"},
      {"evicted_idle_ms", kGauge, limiter_.victim_idle_times().mean(),
       "How long sampled victims had been idle; not measured under LFU",
       limiter_.victim_idle_times()},
      {"expired_keys", kCounter, limiter_.expirer().expired_count(),
       "Keys reclaimed after their TTL"},
      {"refused_writes", kCounter, rejected_write_count_, "Writes rejected for lack of memory"},
      {"write_latency_us", kGauge, write_latency_.mean(),
       "The daemon's time for a sampled write or batch, with its wait for the store",
       write_latency_},
      {"segment_resident_bytes", kBytes, segment_.MeasureResidentBytes(),
       "Shared pages as the kernel counts them, access words included"},
      {"over_limit_bytes", kBytes, limiter_.excess_bytes(),
       "What eviction has yet to free after the limit was lowered"},
      {"index_bytes", kBytes, index.bytes() + limiter_.ghost_bytes(),
       "The part of used_memory that is index and history"},
      {"ghost_bytes", kBytes, limiter_.ghost_bytes(),
       "The part of index_bytes in which an adaptive policy remembers evicted keys"},
      {"inherited_bytes", kBytes, heap.inherited_bytes(),
       "The part of used_memory that an earlier daemon allocated"},
      {"retained_bytes", kBytes, keys_.pinned().retained_bytes(),
       "The part of used_memory that is kept only because views hold it"},
      {"leases", kGauge, leases_.size(), "Values being computed now"},
      {"leases_granted", kCounter, leases_.granted_count(),
       "Times that a caller was told to compute a key"},
      {"leases_taken_over", kCounter, leases_.takeover_count(),
       "Leases that timed out and were granted to a waiter"},
      {"allocator_allocated", kBytes, arena.allocated,
       "The part of used_memory that jemalloc reports as allocated"},
      {"allocator_active", kBytes, arena.active, "Pages that jemalloc reports as active"},
      {"allocator_metadata", kBytes, arena.metadata, "jemalloc's own records, in private memory"},
      {"allocator_corrections", kCounter, heap.correction_count(),
       "Times that the running total differed from jemalloc's; more than zero is a bug"},
      {"relocated_keys", kCounter, resident_limiter_.relocated_count(),
       "Entries moved to free pages"},
  });
}

}  // namespace larder
