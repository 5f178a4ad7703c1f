# The installation rules. The library's files contain no absolute path, so they are relocatable.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/larder)
install(TARGETS larder_c larder_client EXPORT larder-targets
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/client/include/larder TYPE INCLUDE)
install(EXPORT larder-targets NAMESPACE larder:: DESTINATION ${package_dir})
write_basic_package_version_file(larder-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/larder-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/larder-config-version.cmake
        DESTINATION ${package_dir})

file(RELATIVE_PATH pkgconfig_to_prefix /prefix/${CMAKE_INSTALL_LIBDIR}/pkgconfig /prefix)
string(REGEX REPLACE "/$" "" pkgconfig_to_prefix ${pkgconfig_to_prefix})
foreach(file larder.pc larder-c.pc)
  configure_file(cmake/${file}.in ${file} @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${file} DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

if(LARDER_DAEMON)
  # The programs need GCC 16's runtime. They load this private copy before gRPC loads the
  # system's, so each process has one runtime. The libraries need none: see runtime_symbols.cc.
  set(programs larderd larder_cli larder-replay)
  file(RELATIVE_PATH bin_to_runtime /prefix/${CMAKE_INSTALL_BINDIR} /prefix/lib/larder)
  set_target_properties(${programs} PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_runtime})
  install(TARGETS ${programs})
  foreach(library libgcc_s.so.1 libstdc++.so.6)
    file(REAL_PATH ${LARDER_RUNTIME_DIR}/${library} path)
    install(FILES ${path} DESTINATION lib/larder RENAME ${library})
  endforeach()
  install(DIRECTORY monitoring DESTINATION share/larder)
  configure_file(cmake/install_service.cmake.in install_service.cmake @ONLY)
  install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/install_service.cmake)
endif()
