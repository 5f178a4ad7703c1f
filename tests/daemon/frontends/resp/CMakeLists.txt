larder_add_test(resp_test
  SOURCES access_test.cc bad_clients_test.cc commands_test.cc differential_test.cc fixture.cc
    import_test.cc protocol_test.cc tools_test.cc work_limits_test.cc
  LIBRARIES larder_client larder_daemon_frontends_resp larder_test_redis
  PROGRAMS larder_cli larderd)
