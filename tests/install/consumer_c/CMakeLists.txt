# The tests copy examples/reserve.c here as main.c.
cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES C)

find_package(vramlet 0.1 REQUIRED)
add_executable(consumer main.c)
target_link_libraries(consumer PRIVATE vramlet::vramlet)
