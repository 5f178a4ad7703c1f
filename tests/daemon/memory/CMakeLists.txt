larder_add_test(memory_test
  SOURCES resident_memory_test.cc full_shm_test.cc sizing_test.cc
  LIBRARIES larder_daemon_cache larder_client)
