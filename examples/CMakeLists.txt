foreach(name reserve allocate expert_cache)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE vramlet)
endforeach()
