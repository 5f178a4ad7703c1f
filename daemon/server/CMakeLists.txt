pkg_check_modules(systemd REQUIRED IMPORTED_TARGET GLOBAL libsystemd)
larder_add_layer(
  DEPENDS daemon/cache daemon/frontends/control daemon/frontends/metrics daemon/frontends/resp
          daemon/frontends/upstream
  LIBRARIES PkgConfig::systemd)

# The fault tests link this with another build of the lower layers.
add_library(larderd_main OBJECT main.cc)
target_link_libraries(larderd_main PUBLIC larder_daemon_server)
add_executable(larderd)
target_link_libraries(larderd PRIVATE larderd_main)
