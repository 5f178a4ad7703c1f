find_package(GTest REQUIRED)

set(CMAKE_UNITY_BUILD ON)
add_compile_definitions(LARDER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# larder_add_test(NAME SOURCES file... [LIBRARIES target...] [PROGRAMS target...] [LABELS label...])
# builds a GoogleTest program and registers it with CTest. PROGRAMS are the ones that it runs.
# The labels `address` and `thread` have it run under that sanitizer too.
add_custom_target(address_tests)
add_custom_target(thread_tests)
function(larder_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;PROGRAMS;LABELS")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} larder_test_support GTest::gmock_main)
  # Assertions take several times longer to optimise than to compile.
  target_compile_options(${name} PRIVATE -O0)
  if(arg_PROGRAMS)
    add_dependencies(${name} ${arg_PROGRAMS})
  endif()
  foreach(label IN LISTS arg_LABELS)
    if(TARGET ${label}_tests)
      add_dependencies(${label}_tests ${name})
    endif()
  endforeach()
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 LABELS "${arg_LABELS}")
endfunction()

foreach(directory support faults bench deploy client/c client/cli client/features client/operations
    client/tools daemon/config daemon/eviction daemon/frontends/control daemon/frontends/resp
    daemon/frontends/upstream daemon/memory daemon/store)
  add_subdirectory(${directory})
endforeach()
if(LARDER_PYTHON)
  add_subdirectory(client/python)
endif()
