pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-pull prometheus-cpp-core)
larder_add_layer(DEPENDS daemon/config LIBRARIES PkgConfig::prometheus)
