# Before project(), whose own complaint names no package.
if(NOT CMAKE_C_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE AND NOT DEFINED ENV{CC})
  find_program(VRAMLET_ANY_COMPILER NAMES cc gcc clang)
  mark_as_advanced(VRAMLET_ANY_COMPILER)
  if(NOT VRAMLET_ANY_COMPILER)
    message(FATAL_ERROR "vramlet needs a C compiler. On Debian or Ubuntu:\n"
                        "  sudo apt-get install build-essential\n")
  endif()
endif()
