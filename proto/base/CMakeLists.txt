larder_add_layer(LIBRARIES Threads::Threads)
