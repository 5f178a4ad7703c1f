larder_add_layer(DEPENDS proto/text)
target_link_libraries(larder_daemon_log PRIVATE spdlog::spdlog)
