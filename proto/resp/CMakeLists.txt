add_library(larder_resp_protocol STATIC reply_parser.cc request_parser.cc url.cc writer.cc)
add_subdirectory(../net ${PROJECT_BINARY_DIR}/proto/net)
