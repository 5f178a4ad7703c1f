larder_add_layer(DEPENDS proto/base)
