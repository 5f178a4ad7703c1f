larder_add_test(store_test
  SOURCES cpu_affinity_policy_test.cc fuzz_test.cc model_test.cc store_test.cc
  LIBRARIES larder_daemon_cache larder_client
  LABELS address)
