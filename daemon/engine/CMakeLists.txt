larder_add_layer(DEPENDS daemon/store)
