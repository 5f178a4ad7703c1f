larder_add_layer(DEPENDS daemon/frontends proto/resp LIBRARIES OpenSSL::Crypto)
