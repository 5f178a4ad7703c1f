add_library(larder_upstream_harness STATIC history.cc host.cc scripted_server.cc)
target_link_libraries(larder_upstream_harness PUBLIC larder_test_redis larder_client larder_proto_ipc)

larder_add_test(upstream_test
  SOURCES clock_test.cc cluster_test.cc failure_test.cc upstream_connection_test.cc operations_test.cc
    protocol_test.cc security_test.cc
  LIBRARIES larder_upstream_harness larder_daemon_frontends_upstream
  PROGRAMS larderd larder_cli)
larder_add_test(upstream_history_test
  SOURCES history_test.cc
  LIBRARIES larder_upstream_harness
  PROGRAMS larderd larder_cli)
