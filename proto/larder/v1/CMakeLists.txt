pkg_check_modules(grpc REQUIRED IMPORTED_TARGET GLOBAL grpc++ protobuf)
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATH_SUFFIXES share/grpc-proto REQUIRED)

# Builds ROOT/NAME.proto into a library whose headers are "NAME.pb.h" and "NAME.grpc.pb.h".
function(larder_add_proto target root name)
  set(out ${PROJECT_BINARY_DIR}/proto)
  set(generated .pb.cc .pb.h .grpc.pb.cc .grpc.pb.h)
  list(TRANSFORM generated PREPEND ${out}/${name})
  add_custom_command(OUTPUT ${generated}
    COMMAND ${PROTOC} -I ${root} --cpp_out=${out} --grpc_out=${out}
            --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${root}/${name}.proto
    DEPENDS ${root}/${name}.proto
    VERBATIM)
  add_library(${target} STATIC ${generated})
  target_include_directories(${target} SYSTEM PUBLIC ${out})
  target_link_libraries(${target} PUBLIC PkgConfig::grpc larder_abseil)
endfunction()

larder_declare_layer()
larder_add_proto(larder_proto_larder_v1 ${PROJECT_SOURCE_DIR}/proto larder/v1/control)
larder_add_proto(larder_grpc_health ${GRPC_PROTO_DIR} grpc/health/v1/health)
