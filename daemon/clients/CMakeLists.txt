larder_add_layer(DEPENDS daemon/stats proto/text)
