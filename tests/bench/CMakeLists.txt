pkg_check_modules(peers REQUIRED IMPORTED_TARGET hiredis libmemcached lmdb)

add_executable(larder-bench
  main.cc
  cases/density.cc
  cases/dump.cc
  cases/eviction.cc
  cases/first_get.cc
  cases/languages.cc
  cases/light_load.cc
  cases/near_cache.cc
  cases/overhead.cc
  cases/pauses.cc
  cases/resp.cc
  cases/throughput.cc
  cases/views.cc
  harness/bench.cc
  harness/worker_pool.cc
  harness/system.cc
  report/chart.cc
  report/json.cc
  report/markdown.cc
  report/report.cc
  stores/boost_map.cc
  stores/larder.cc
  stores/lmdb.cc
  stores/memcached.cc
  stores/redis.cc
  stores/server.cc)
# Boost's containers would otherwise be measured with their assertions on.
target_compile_definitions(larder-bench PRIVATE NDEBUG)
target_link_libraries(larder-bench PRIVATE larder_bench_driver larder_c larder_test_support
  larder_test_workloads Boost::headers CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::peers)

add_library(larder_bench_driver STATIC harness/driver.cc harness/workload.cc)
target_link_libraries(larder_bench_driver PUBLIC larder_client larder_proto_text)

# Without the package LARDER_PYTHON is empty, and there are no Python cases.
set_property(SOURCE cases/languages.cc PROPERTY COMPILE_DEFINITIONS
  LARDER_PYTHON="$<$<BOOL:${LARDER_PYTHON}>:${Python3_EXECUTABLE}>"
  LARDER_PYTHON_CASES="${CMAKE_CURRENT_SOURCE_DIR}/python_cases.py"
  LARDER_PYTHON_PATH="${PROJECT_BINARY_DIR}/python")
if(LARDER_PYTHON)
  add_dependencies(larder-bench larder_python)
endif()

add_dependencies(larder-bench larderd larder_cli)
larder_add_test(bench_test SOURCES bench_test.cc LIBRARIES larder_bench_driver PROGRAMS larder-bench)
