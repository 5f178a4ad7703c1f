larder_add_layer(DEPENDS daemon/config daemon/estimate daemon/frontends/ring)
