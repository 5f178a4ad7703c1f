cmake_minimum_required(VERSION 4.4)
project(larder VERSION 0.1.0 LANGUAGES C CXX)

foreach(language C CXX)
  if(NOT CMAKE_${language}_COMPILER_ID STREQUAL GNU OR CMAKE_${language}_COMPILER_VERSION VERSION_LESS 16)
    message(FATAL_ERROR
      "Larder requires GCC 16 or later, but ${CMAKE_${language}_COMPILER} is "
      "${CMAKE_${language}_COMPILER_ID} ${CMAKE_${language}_COMPILER_VERSION}. Set CC and CXX and "
      "configure a new build directory, or run deploy/bootstrap, which can install GCC 16.")
  endif()
endforeach()

option(LARDER_DAEMON "Build larderd and the larder command, not only the client library" ON)
option(LARDER_TESTS "Build the tests and the benchmark" ${LARDER_DAEMON})
option(LARDER_PYTHON "Build the Python package in python/, for the tests or for pip" ${LARDER_TESTS})
set(LARDER_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
add_compile_definitions(LARDER_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR})
# pkg-config lists all of gRPC's dependencies, and each unused one costs time at start-up.
add_link_options(LINKER:--as-needed)

if(LARDER_SANITIZE)
  # -Wtsan objects to fences, which only order memory shared with other processes.
  add_compile_options(-fsanitize=${LARDER_SANITIZE} -fno-sanitize-recover=all -O1 -g1 -Wno-tsan)
  add_compile_definitions(LARDER_DEBUG_CHECKS)
  add_link_options(-fsanitize=${LARDER_SANITIZE})
  # An interpreter built without the sanitizer cannot load a module built with it.
  set(LARDER_PYTHON OFF)
endif()

# The compiler's runtime libraries may be newer than the system's, and outside its search path.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so.6
  OUTPUT_VARIABLE libstdcxx OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(REAL_PATH ${libstdcxx} libstdcxx)
cmake_path(GET libstdcxx PARENT_PATH LARDER_RUNTIME_DIR)
set(CMAKE_BUILD_RPATH ${LARDER_RUNTIME_DIR})

include(GNUInstallDirs)
include(deploy/cmake/layers.cmake)
find_package(Threads REQUIRED)
if(LARDER_DAEMON)
  find_package(Boost 1.81 CONFIG REQUIRED)
  foreach(package absl CLI11 fmt nlohmann_json OpenSSL PkgConfig spdlog)
    find_package(${package} REQUIRED)
  endforeach()
endif()

add_subdirectory(proto)
add_subdirectory(client)
if(LARDER_DAEMON)
  add_subdirectory(daemon)
endif()
add_subdirectory(deploy)
larder_write_layers()
if(LARDER_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
