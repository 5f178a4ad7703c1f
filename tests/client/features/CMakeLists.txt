larder_add_test(features_test
  SOURCES compute_test.cc examples_test.cc views_test.cc writes_test.cc
  LIBRARIES larder_fault_harness
  PROGRAMS larder-example-hello larder-example-rate-limiter larder-example-lookup-table)
larder_add_test(features_in_process_test
  SOURCES in_process_test.cc
  LIBRARIES larder_daemon_cache larder_client
  LABELS address thread)
