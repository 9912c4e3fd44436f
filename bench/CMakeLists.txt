foreach(name stamp lease_cost plan_cost heap_pair pool_pair copy_rates random_access resize_cost)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE core)
endforeach()
