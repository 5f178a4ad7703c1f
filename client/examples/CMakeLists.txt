larder_declare_layer(client/include)

add_executable(larder_demo_worker demo_worker.cc)
set_target_properties(larder_demo_worker PROPERTIES OUTPUT_NAME larder-demo-worker)
target_link_libraries(larder_demo_worker PRIVATE larder_client)

foreach(example hello rate_limiter lookup_table)
  string(REPLACE _ - program larder-example-${example})
  add_executable(${program} ${example}.cc)
  target_link_libraries(${program} PRIVATE larder::client)
endforeach()

add_executable(larder_greeting greeting.c)
set_target_properties(larder_greeting PROPERTIES OUTPUT_NAME larder-greeting)
target_link_libraries(larder_greeting PRIVATE larder_c)
