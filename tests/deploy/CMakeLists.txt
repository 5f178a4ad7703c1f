set(sources bootstrap_test.cc demo_test.cc)
# A sanitized library links only into programs with the same sanitizer.
if(NOT LARDER_SANITIZE)
  list(APPEND sources install_test.cc)
endif()

larder_add_test(deploy_test
  SOURCES ${sources}
  LIBRARIES larder_proto_ipc
  PROGRAMS larder_c larder_cli larder_demo_worker larderd)
target_compile_definitions(deploy_test PRIVATE
  LARDER_BUILD_DIR="${PROJECT_BINARY_DIR}"
  LARDER_LIB_DIR="${CMAKE_INSTALL_LIBDIR}")
# The demo keeps every core busy.
set_tests_properties(deploy_test PROPERTIES RUN_SERIAL ON)

if(LARDER_SANITIZE)
  return()
endif()

add_executable(service-load service_load.cc)
target_link_libraries(service-load PRIVATE larder_client larder_test_support)
add_executable(hang-plan hang_plan.cc)
target_link_libraries(hang-plan PRIVATE larder_fault_plan)

find_package(Python3 REQUIRED)
set(packages ${CMAKE_CURRENT_BINARY_DIR}/packages)
add_test(NAME package_build
  COMMAND ${PROJECT_SOURCE_DIR}/deploy/package ${PROJECT_BINARY_DIR} ${packages})
set_tests_properties(package_build PROPERTIES FIXTURES_SETUP packages)
foreach(name package_test systemd_test)
  add_test(NAME ${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py -v)
  set_tests_properties(${name} PROPERTIES
    FIXTURES_REQUIRED packages SKIP_RETURN_CODE 77 TIMEOUT 300
    ENVIRONMENT "LARDER_PACKAGES=${packages};LARDER_PROGRAMS=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
endforeach()
