# pip users have not run deploy/bootstrap, so report all missing headers in one run.
function(larder_require_header header package)
  find_path(LARDER_${package}_INCLUDE_DIR ${header})
  if(NOT LARDER_${package}_INCLUDE_DIR)
    message(SEND_ERROR "The header ${header} is missing; install ${package} or its equivalent")
  endif()
endfunction()
larder_require_header(tl/expected.hpp libexpected-dev)
larder_require_header(xxhash.h libxxhash-dev)

find_package(tl-expected REQUIRED GLOBAL)

add_subdirectory(include)
add_subdirectory(connection)
add_subdirectory(operations)

# liblarder is one archive of the layers that an application needs.
larder_get_layer_targets(layers client/operations client/connection proto/ipc proto/segment proto/base)
list(TRANSFORM layers REPLACE .+ "$<TARGET_OBJECTS:\\0>")
add_library(larder_client STATIC ${layers})
add_library(larder::client ALIAS larder_client)
set_target_properties(larder_client PROPERTIES OUTPUT_NAME larder EXPORT_NAME client LINKER_LANGUAGE CXX)
target_include_directories(larder_client PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(larder_client PUBLIC cxx_std_20)
target_link_libraries(larder_client PUBLIC tl::expected Threads::Threads)

add_subdirectory(c)
if(LARDER_PYTHON)
  add_subdirectory(python)
endif()
if(LARDER_DAEMON)
  add_subdirectory(cli)
  add_subdirectory(examples)
endif()
