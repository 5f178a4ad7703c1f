pkg_check_modules(jemalloc REQUIRED IMPORTED_TARGET GLOBAL jemalloc)
larder_add_layer(DEPENDS daemon/log proto/ipc LIBRARIES Boost::headers PkgConfig::jemalloc)
