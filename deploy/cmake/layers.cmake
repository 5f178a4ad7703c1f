# Each source directory is a layer, named by its path, such as daemon/store. .ci/lint compares every
# #include with the dependencies declared here.

function(larder_get_layer_targets result)
  list(TRANSFORM ARGN REPLACE / _)
  list(TRANSFORM ARGN PREPEND larder_)
  set(${result} ${ARGN} PARENT_SCOPE)
endfunction()

# larder_declare_layer(layer...) lets this directory include those layers and their dependencies.
function(larder_declare_layer)
  file(RELATIVE_PATH layer ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  list(JOIN ARGN " " dependencies)
  set_property(GLOBAL APPEND_STRING PROPERTY LARDER_LAYERS "${layer} ${dependencies}\n")
endfunction()

# larder_add_layer([DEPENDS layer...] [LIBRARIES target...] [HEADERS_ONLY] [SEPARATE_SOURCES])
# builds this directory's sources, except main.cc, as the library larder_PATH, such as
# larder_daemon_store. They are compiled in batches, unless SEPARATE_SOURCES is given: the standard
# headers take most of a small file's compile time.
function(larder_add_layer)
  cmake_parse_arguments(PARSE_ARGV 0 arg "HEADERS_ONLY;SEPARATE_SOURCES" "" "DEPENDS;LIBRARIES")
  larder_declare_layer(${arg_DEPENDS})
  file(RELATIVE_PATH layer ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  larder_get_layer_targets(target ${layer})
  larder_get_layer_targets(dependencies ${arg_DEPENDS})
  if(arg_HEADERS_ONLY)
    add_library(${target} INTERFACE)
    target_link_libraries(${target} INTERFACE ${dependencies} ${arg_LIBRARIES})
    return()
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(${target} STATIC ${sources})
  target_link_libraries(${target} PUBLIC ${dependencies} ${arg_LIBRARIES})
  if(NOT arg_SEPARATE_SOURCES)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
  endif()
endfunction()

function(larder_write_layers)
  get_property(layers GLOBAL PROPERTY LARDER_LAYERS)
  file(WRITE ${PROJECT_BINARY_DIR}/layers.txt ${layers})
endfunction()
