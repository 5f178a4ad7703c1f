# The benchmark uses these too.
add_library(larder_test_workloads STATIC scenarios.cc workloads.cc)

larder_add_test(eviction_test
  SOURCES adaptive_test.cc commands_test.cc history_test.cc samples_test.cc scenarios_test.cc
          small_cache_estimate_test.cc test_store.cc trace_test.cc victims_test.cc
  LIBRARIES larder_client larder_daemon_estimate larder_daemon_replay larder_test_workloads nlohmann_json::nlohmann_json
  PROGRAMS larder-replay larder_cli larderd)
