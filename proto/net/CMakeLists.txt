larder_add_layer(DEPENDS proto/base LIBRARIES Boost::headers OpenSSL::SSL)
target_compile_definitions(larder_proto_net PRIVATE BOOST_ASIO_NO_DEPRECATED)
