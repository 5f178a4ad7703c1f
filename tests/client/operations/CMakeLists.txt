larder_add_test(client_test
  SOURCES api_test.cc threads_test.cc
  LIBRARIES larder_daemon_cache larder_client
  LABELS address thread)
larder_add_test(client_process_test
  SOURCES direct_read_test.cc policy_test.cc
  LIBRARIES larder_daemon_cache larder_client
  PROGRAMS larderd)
