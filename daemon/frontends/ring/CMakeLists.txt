larder_add_layer(DEPENDS daemon/clients daemon/engine)
