foreach(name stamp lease_cost heap_pair)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE core)
endforeach()
