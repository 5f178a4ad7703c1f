# For `promtool test rules`: each alert fires for the instance named bad, and for no other.
rule_files: [../../../deploy/monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="larder",instance="bad"}', values: 0x40}
      - {series: 'up{job="larder",instance="good"}', values: 1x40}
      - {series: 'larder_uptime_seconds{instance="bad"}', values: 1x30 9 1 9 1 9 1 9 1 9 1}
      - {series: 'larder_uptime_seconds{instance="good"}', values: 0+60x35 0+60x5}
      - {series: 'larder_refused_writes_total{instance="bad"}', values: 0+5x40}
      - {series: 'larder_refused_writes_total{instance="good"}', values: 5x40}
      - {series: 'larder_rejected_connections_total{instance="bad"}', values: 0+5x40}
      - {series: 'larder_rejected_connections_total{instance="good"}', values: 5x40}
      - {series: 'larder_maxmemory_bytes{instance="bad"}', values: 1000x40}
      - {series: 'larder_maxmemory_bytes{instance="good"}', values: 1000x40}
      - {series: 'larder_used_memory_bytes{instance="bad"}', values: 990x40}
      - {series: 'larder_used_memory_bytes{instance="good"}', values: 990x40}
      - {series: 'larder_segment_resident_bytes{instance="bad"}', values: 9000000x40}
      - {series: 'larder_segment_resident_bytes{instance="good"}', values: 8000000x40}
      - {series: 'larder_maxmemory_policy_info{instance="bad",value="volatile-lru"}', values: 1x40}
      - {series: 'larder_maxmemory_policy_info{instance="good",value="volatile-lru"}', values: 1x40}
      - {series: 'larder_keys{instance="bad"}', values: 100x40}
      - {series: 'larder_keys{instance="good"}', values: 100x40}
      - {series: 'larder_keys_with_ttl{instance="bad"}', values: 0x40}
      - {series: 'larder_keys_with_ttl{instance="good"}', values: 50x40}
      - {series: 'larder_keyspace_hits_total{instance="bad"}', values: 0+100x40}
      - {series: 'larder_keyspace_hits_total{instance="good"}', values: 0+9000x40}
      - {series: 'larder_keyspace_misses_total{instance="bad"}', values: 0+1000x40}
      - {series: 'larder_keyspace_misses_total{instance="good"}', values: 0+1000x40}
      - {series: 'larder_evicted_idle_seconds_bucket{instance="bad",le="10"}', values: 0+9x40}
      - {series: 'larder_evicted_idle_seconds_bucket{instance="bad",le="+Inf"}', values: 0+10x40}
      - {series: 'larder_evicted_idle_seconds_bucket{instance="good",le="10"}', values: 0+1x40}
      - {series: 'larder_evicted_idle_seconds_bucket{instance="good",le="+Inf"}', values: 0+10x40}
      - {series: 'larder_write_latency_seconds_bucket{instance="bad",le="0.1"}', values: 0+9x40}
      - {series: 'larder_write_latency_seconds_bucket{instance="bad",le="+Inf"}', values: 0+9x40}
      - {series: 'larder_write_latency_seconds_bucket{instance="good",le="0.001"}', values: 0+9x40}
      - {series: 'larder_write_latency_seconds_bucket{instance="good",le="+Inf"}', values: 0+9x40}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{instance="bad"}', value: 9}]
