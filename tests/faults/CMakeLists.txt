add_library(larder_fault_plan OBJECT harness/fault_plan.cc harness/wall_clock.cc)
target_compile_definitions(larder_fault_plan PUBLIC LARDER_FAULT_POINTS)
target_link_libraries(larder_fault_plan PUBLIC ${CMAKE_DL_LIBS})

# Compiles the layers again, with their fault points and debug checks. A program that links all of
# these objects takes none from the original libraries.
function(larder_add_layers_with_faults target)
  larder_get_layer_targets(originals ${ARGN})
  add_library(${target} INTERFACE)
  foreach(original IN LISTS originals)
    get_target_property(sources ${original} SOURCES)
    get_target_property(unity_build ${original} UNITY_BUILD)
    add_library(${original}_with_faults OBJECT ${sources})
    target_compile_definitions(${original}_with_faults PRIVATE LARDER_FAULT_POINTS LARDER_DEBUG_CHECKS)
    target_link_libraries(${original}_with_faults PRIVATE ${original})
    # The linter has the originals to look at.
    set_target_properties(${original}_with_faults PROPERTIES
      UNITY_BUILD ${unity_build} EXPORT_COMPILE_COMMANDS OFF)
    target_link_libraries(${target} INTERFACE $<TARGET_OBJECTS:${original}_with_faults>)
    add_dependencies(${target} ${original}_with_faults)
  endforeach()
  target_compile_definitions(${target} INTERFACE LARDER_FAULT_POINTS)
  target_link_libraries(${target} INTERFACE ${originals})
endfunction()

larder_add_layers_with_faults(larder_daemon_with_faults daemon/memory daemon/index daemon/eviction
  daemon/store daemon/engine daemon/frontends/ring daemon/cache)
larder_add_layers_with_faults(larder_client_with_faults client/connection client/operations)

add_executable(larderd-with-faults)
target_link_libraries(larderd-with-faults
  PRIVATE larderd_main larder_fault_plan larder_daemon_with_faults)

add_library(larder_fault_harness STATIC
  harness/reference_model.cc harness/suspended_readers.cc harness/raw_client.cc harness/fault_test_daemon.cc
  harness/segment_probe.cc harness/stored_segment.cc)
target_compile_options(larder_fault_harness PRIVATE -O0)
target_link_libraries(larder_fault_harness
  PUBLIC larder_client_with_faults larder_test_support PRIVATE larder_fault_plan)
add_dependencies(larder_fault_harness larderd-with-faults larder_cli)

larder_add_test(faults_test
  SOURCES client_test.cc fault_points_test.cc malformed_input_test.cc identity_test.cc ordering_test.cc
    mapping_test.cc segment_test.cc
    takeover_test.cc upgrade_test.cc
  # Directly too: from an archive, the linker would leave the wall clock's stand-in out.
  LIBRARIES larder_fault_harness larder_fault_plan PROGRAMS larderd)
larder_add_test(chaos_test SOURCES chaos_test.cc chaos_worker.cc LIBRARIES larder_fault_harness)

# `cmake --build build --target stored-segment` rewrites the current layout's file in segments/.
add_executable(write-stored-segment EXCLUDE_FROM_ALL write_stored_segment.cc)
target_link_libraries(write-stored-segment PRIVATE larder_fault_harness)
add_custom_target(stored-segment COMMAND write-stored-segment)
