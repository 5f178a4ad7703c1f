larder_add_layer(DEPENDS daemon/frontends proto/net proto/resp)
