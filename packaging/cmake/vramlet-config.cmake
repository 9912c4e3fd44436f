# find_package(vramlet) gives the target vramlet::vramlet, which needs only libc.
include("${CMAKE_CURRENT_LIST_DIR}/vramlet-targets.cmake")
