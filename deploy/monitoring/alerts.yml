# Alerting rules for Larder. They expect its targets in a scrape job named larder.
groups:
  - name: larder
    rules:
      - alert: LarderDown
        expr: up{job="larder"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The daemon at {{ $labels.instance }} does not respond
          description: Reads continue, but writes fail. Run `larder doctor` on the host.

      - alert: LarderRestarting
        expr: resets(larder_uptime_seconds[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: The daemon at {{ $labels.instance }} keeps restarting
          description: Its log gives the cause. See `journalctl -u larder`.

      - alert: LarderRefusesWrites
        expr: rate(larder_refused_writes_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The cache at {{ $labels.instance }} rejects writes for lack of memory
          description: Its policy can evict nothing, or /dev/shm is full. Run `larder doctor`.

      - alert: LarderAlmostFull
        expr: >
          larder_used_memory_bytes / larder_maxmemory_bytes > 0.9
          and ignoring (value) (
            larder_maxmemory_policy_info{value="noeviction"}
            or larder_maxmemory_policy_info{value=~"volatile-.*"}
              and ignoring (value) larder_keys_with_ttl < 0.05 * larder_keys
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The cache at {{ $labels.instance }} is {{ $value | humanizePercentage }} full and can evict little
          description: Raise maxmemory, set TTLs, or choose an allkeys policy.

      - alert: LarderEvictsRecentKeys
        expr: histogram_quantile(0.5, rate(larder_evicted_idle_seconds_bucket[5m])) < 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cache at {{ $labels.instance }} evicts keys within seconds of their use
          description: The working set does not fit. Raise maxmemory, or store less.

      - alert: LarderLowHitRatio
        expr: >
          rate(larder_keyspace_hits_total[5m]) < rate(larder_keyspace_misses_total[5m])
          and rate(larder_keyspace_misses_total[5m]) > 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Most reads of the cache at {{ $labels.instance }} miss
          description: If it also evicts, raise maxmemory. Otherwise look at the TTLs and the keys.

      - alert: LarderSlowWrites
        expr: histogram_quantile(0.99, rate(larder_write_latency_seconds_bucket[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One write in a hundred at {{ $labels.instance }} takes {{ $value | humanizeDuration }}
          description: Check whether the daemon is short of CPU, or the host is swapping.

      - alert: LarderResidentAboveLimit
        expr: larder_segment_resident_bytes > 1.1 * larder_maxmemory_bytes + 8 * 1024 * 1024
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cache at {{ $labels.instance }} holds more memory than maxmemory allows for
          description: This is normal only while it shrinks to a lowered limit. See the daemon's log.

      - alert: LarderRejectsClients
        expr: rate(larder_rejected_connections_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The daemon at {{ $labels.instance }} rejects clients
          description: They lack read permission, or are too many. Run `larder doctor` as root.
