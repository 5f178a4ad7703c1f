larder_add_layer(DEPENDS daemon/eviction daemon/stats)
