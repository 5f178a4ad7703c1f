# Separate sources keep the read path's inlining independent of the other code in this layer.
larder_add_layer(SEPARATE_SOURCES DEPENDS client/connection)
