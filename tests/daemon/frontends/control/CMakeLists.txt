larder_add_proto(larder_grpc_reflection ${GRPC_PROTO_DIR} grpc/reflection/v1alpha/reflection)

larder_add_test(control_test
  SOURCES access_test.cc control_client.cc methods_test.cc standard_services_test.cc tls_test.cc
  LIBRARIES larder::client larder_proto_larder_v1 larder_grpc_health larder_grpc_reflection
  PROGRAMS larderd)

larder_add_test(lifecycle_test
  SOURCES control_client.cc lifecycle_test.cc
  LIBRARIES larder::client larder_proto_larder_v1
  PROGRAMS larderd)
