find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
larder_add_layer(
  DEPENDS daemon/frontends proto/larder/v1 proto/net
  LIBRARIES larder_grpc_health ${GRPC_REFLECTION})
