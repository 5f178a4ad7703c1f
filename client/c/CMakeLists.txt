larder_declare_layer(client/operations)
add_library(larder_c SHARED boundary.cc compute.cc handles.cc reads.cc writes.cc)
add_library(larder::c ALIAS larder_c)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# These numbers are the ABI's, not the release's.
set_target_properties(larder_c PROPERTIES
  OUTPUT_NAME larder-c EXPORT_NAME c SOVERSION 1 VERSION 1.0.0 LINK_DEPENDS ${exports})
# exports.map alone decides what is visible.
set_target_properties(larder_c PROPERTIES CXX_VISIBILITY_PRESET default)
target_compile_options(larder_c PRIVATE -fno-plt -fno-semantic-interposition)
target_include_directories(larder_c PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/client/include>)
target_link_libraries(larder_c PRIVATE larder_client)
# nodelete: threads run this library's exit handlers, even after dlclose.
target_link_options(larder_c PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
