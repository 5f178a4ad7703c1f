larder_add_test(c_test
  SOURCES abi_test.cc api_test.cc
  LIBRARIES larder_c larder_test_redis
  PROGRAMS larder_greeting larderd)
target_compile_definitions(c_test PRIVATE
  LARDER_C_LIBRARY="$<TARGET_FILE:larder_c>"
  LARDER_C_HEADER="${PROJECT_SOURCE_DIR}/client/include/larder/larder.h")
