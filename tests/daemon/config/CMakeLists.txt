larder_add_test(config_test
  SOURCES files_test.cc host_limits_test.cc mutation_test.cc redis_conf_test.cc settings_test.cc
    syntax_test.cc
  LIBRARIES larder_daemon_config)
