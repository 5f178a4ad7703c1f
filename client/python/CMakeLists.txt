# Assembles the package in build/python/, which pip archives and the tests put on PYTHONPATH.

# The tests need Debian's modules, so its interpreter comes before any other on PATH.
find_program(Python3_EXECUTABLE python3 HINTS /usr/bin)
# The fourth element accepts a free-threaded interpreter too.
set(Python3_FIND_ABI ANY ANY ANY ANY)
find_package(Python3 3.11 REQUIRED GLOBAL COMPONENTS Interpreter
             OPTIONAL_COMPONENTS Development.Module)
if(NOT Python3_Development.Module_FOUND)
  message(FATAL_ERROR "Python.h is missing for ${Python3_EXECUTABLE}; install python3-dev")
endif()

larder_declare_layer(client/operations)
set(package ${PROJECT_BINARY_DIR}/python/larder)
Python3_add_library(larder_python MODULE WITH_SOABI
  native/arguments.cc native/client.cc native/compute.cc native/module.cc native/reads.cc
  native/serializer.cc native/waiting.cc native/writes.cc)
set_target_properties(larder_python PROPERTIES
  SKIP_BUILD_RPATH ON OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_definitions(larder_python PRIVATE NDEBUG)
target_compile_options(larder_python PRIVATE -fno-plt)
target_link_libraries(larder_python PRIVATE larder_client)
target_link_options(larder_python PRIVATE LINKER:--exclude-libs,ALL)

file(MAKE_DIRECTORY ${package})
file(GLOB files CONFIGURE_DEPENDS larder/*.py larder/*.pyi larder/py.typed)
foreach(path IN LISTS files)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()
