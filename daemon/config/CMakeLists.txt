add_library(larder_config STATIC
  error.cc files.cc host_limits.cc redis_conf.cc resolve.cc settings.cc size.cc syntax.cc)
target_link_libraries(larder_config PUBLIC larder_display PRIVATE larder_layout)
