larder_add_test(operation_test
  SOURCES doctor_test.cc dump_test.cc metrics_test.cc top_test.cc ../cli/fixture.cc
  LIBRARIES larder_client nlohmann_json::nlohmann_json
  PROGRAMS larder_cli larderd)
