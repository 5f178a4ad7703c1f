# From the bottom layer to the top.
foreach(layer log stats clients memory index eviction store engine estimate config frontends cache
              server replay)
  add_subdirectory(${layer})
endforeach()
