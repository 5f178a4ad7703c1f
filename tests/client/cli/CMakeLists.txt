larder_add_test(cli_test
  SOURCES dump_defaults_test.cc entries_test.cc fixture.cc operation_test.cc terminal_test.cc
          text_test.cc usage_test.cc wildcards_test.cc
  LIBRARIES larder_client_cli larder_client nlohmann_json::nlohmann_json
  PROGRAMS larder_cli larderd)
