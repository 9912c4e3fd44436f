foreach(name reserve allocate)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE vramlet)
endforeach()
