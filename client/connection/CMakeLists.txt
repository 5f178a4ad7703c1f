larder_add_layer(DEPENDS client/include proto/ipc)
