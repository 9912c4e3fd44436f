cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES CXX)

find_package(vramlet 0.1 REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE vramlet::vramlet)
