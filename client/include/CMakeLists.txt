larder_add_layer(HEADERS_ONLY LIBRARIES tl::expected)
target_include_directories(larder_client_include INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
