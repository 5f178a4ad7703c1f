larder_add_layer(
  DEPENDS daemon/config daemon/store
  LIBRARIES CLI11::CLI11 nlohmann_json::nlohmann_json)
# Optimising these would triple their build time, and they run once.
set_source_files_properties(command_line.cc report.cc PROPERTIES COMPILE_OPTIONS -O0)

# The program behind `larder replay`.
add_executable(larder-replay main.cc)
target_link_libraries(larder-replay PRIVATE larder_daemon_replay)
