pkg_check_modules(ncurses REQUIRED IMPORTED_TARGET GLOBAL ncursesw)
larder_add_layer(
  DEPENDS client/operations proto/larder/v1 proto/net proto/resp proto/text
  LIBRARIES CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::ncurses)
# Optimising CLI11 would triple its build time, and it does not run in a tight loop.
set_source_files_properties(command.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(larder_cli main.cc)
set_target_properties(larder_cli PROPERTIES OUTPUT_NAME larder)
target_link_libraries(larder_cli PRIVATE larder_client_cli)
