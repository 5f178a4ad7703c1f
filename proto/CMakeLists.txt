add_subdirectory(base)
add_subdirectory(segment)
add_subdirectory(ipc)

# liblarder links none of the rest.
if(LARDER_DAEMON)
  # Debian's Abseil, which gRPC includes too, has `#include <ciso646>`. That header is empty except
  # for a #warning that C++20 removed it, and -isystem does not silence a #warning.
  add_library(larder_abseil INTERFACE)
  target_link_libraries(larder_abseil INTERFACE absl::strings)
  target_compile_options(larder_abseil INTERFACE -Wno-cpp)

  add_subdirectory(text)
  add_subdirectory(resp)
  add_subdirectory(net)
  add_subdirectory(larder/v1)
endif()
