larder_add_layer(HEADERS_ONLY DEPENDS daemon/config daemon/engine)

foreach(frontend control metrics resp ring upstream)
  add_subdirectory(${frontend})
endforeach()
