cmake_minimum_required(VERSION 3.18)

file(STRINGS include/vramlet/base.h version_line REGEX "^#define VRL_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
include(packaging/cmake/compiler.cmake)
project(vramlet VERSION ${version} LANGUAGES C ASM)

option(VRAMLET_TESTS "Build the tests, the test driver, the benchmarks and the examples" ON)
option(VRAMLET_PYTHON "Build the Python package" ON)
option(VRAMLET_WERROR "Make warnings errors" OFF)
option(VRAMLET_CHECKED "Assert internal invariants; implied by VRAMLET_SANITIZE" OFF)
set(VRAMLET_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")
set(VRAMLET_BUNDLE "" CACHE PATH "Has the libraries/ and notices/ that a wheel is to carry")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON) # so that a build folder can be copied to a GPU machine

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wformat=2 -Wvla -ffunction-sections
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  add_compile_options(-Wno-format-truncation) # messages are cut to their buffers on purpose
endif()
if(VRAMLET_WERROR)
  add_compile_options(-Werror)
endif()
add_link_options(LINKER:--gc-sections LINKER:--as-needed LINKER:-z,relro,-z,now)
if(VRAMLET_CHECKED OR VRAMLET_SANITIZE)
  add_compile_definitions(VRL_CHECKED)
  add_compile_options(-UNDEBUG)
endif()
if(VRAMLET_SANITIZE)
  add_compile_options(-fsanitize=${VRAMLET_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${VRAMLET_SANITIZE})
endif()

include(packaging/cmake/dependencies.cmake)

# The library with its internal names, for the command, the preload and the tests.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.c)
add_library(core STATIC ${core_sources})
target_include_directories(core PUBLIC include src PRIVATE ${XXHASH_INCLUDE})
target_link_libraries(core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# Never unloaded, because leases and fork handlers outlive a dlclose.
function(export_through target map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${map} LINKER:-z,nodelete
                      LINKER:-Bsymbolic)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${map})
endfunction()

add_library(vramlet SHARED $<TARGET_OBJECTS:core>)
target_include_directories(vramlet PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(vramlet PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(vramlet PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 LINKER_LANGUAGE C)
export_through(vramlet ${PROJECT_SOURCE_DIR}/src/libvramlet.map)

file(GLOB preload_sources CONFIGURE_DEPENDS preload/*.c preload/auto/*.c preload/dispatch/*.[cS]
     preload/hooks/*.c)
add_library(vramlet-preload SHARED ${preload_sources})
target_include_directories(vramlet-preload PRIVATE preload)
target_link_libraries(vramlet-preload PRIVATE core)
export_through(vramlet-preload ${PROJECT_SOURCE_DIR}/preload/preload.map)

file(GLOB park_sources CONFIGURE_DEPENDS preload/dispatch/gate/*.c preload/park/*.c)
add_library(vramlet-park SHARED ${preload_sources} ${park_sources})
target_compile_definitions(vramlet-park PRIVATE PARKABLE)
target_include_directories(vramlet-park PRIVATE preload)
target_link_libraries(vramlet-park PRIVATE core)
export_through(vramlet-park ${PROJECT_SOURCE_DIR}/preload/preload.map)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.c)
include(cli/serve/assets.cmake)
add_executable(command ${cli_sources} ${asset_sources})
target_include_directories(command PRIVATE cli ${JANSSON_INCLUDE} ${EVENT_INCLUDE} ${CURSES_INCLUDE}
                           ${SQLITE_INCLUDE})
target_compile_definitions(command PRIVATE NCURSES_WIDECHAR=1)
target_link_libraries(command PRIVATE core ${JANSSON_LIBRARY} ${EVENT_LIBRARY} ${CURSES_LIBRARY}
                      $<$<BOOL:${TERMINFO_LIBRARY}>:${TERMINFO_LIBRARY}> ${SQLITE_LIBRARY} m
                      ${CMAKE_DL_LIBS})
set_target_properties(command PROPERTIES OUTPUT_NAME vramlet)

include(packaging/cmake/install.cmake)

if(VRAMLET_PYTHON)
  add_subdirectory(python)
endif()

if(VRAMLET_TESTS OR VRAMLET_SANITIZE MATCHES fuzzer)
  add_subdirectory(tests/fuzz)
endif()

if(VRAMLET_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(examples)
  add_custom_target(demo-parts)
  add_dependencies(demo-parts command vramlet-preload vramlet-park fake-cuda fake-nvml)
endif()
