foreach(name reserve allocate expert_cache fragmentation)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE vramlet)
endforeach()
