add_library(larder_test_support STATIC child_process.cc daemon_process.cc seed.cc temp_dir.cc values.cc)
target_compile_definitions(larder_test_support
  PRIVATE LARDER_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
target_link_libraries(larder_test_support PRIVATE larder_proto_ipc)

add_library(larder_test_redis STATIC redis_process.cc)
target_link_libraries(larder_test_redis PUBLIC larder_test_support larder_proto_resp)
