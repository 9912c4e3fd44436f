add_executable(reserve reserve.c)
target_link_libraries(reserve PRIVATE vramlet)
