# Before project(), whose own complaint names no package.
if(NOT CMAKE_C_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE)
  # pip sets CC to the compiler that built Python, whether or not this machine has it.
  set(compilers cc gcc clang)
  if(NOT "$ENV{CC}" STREQUAL "")
    separate_arguments(compilers UNIX_COMMAND "$ENV{CC}")
    list(GET compilers 0 compilers)
  endif()
  find_program(VRAMLET_ANY_COMPILER NAMES ${compilers})
  mark_as_advanced(VRAMLET_ANY_COMPILER)
  if(NOT VRAMLET_ANY_COMPILER AND NOT EXISTS "$ENV{CC}")
    list(JOIN compilers " or " compilers)
    message(FATAL_ERROR "vramlet needs a C compiler, and there is no ${compilers}. Name one in CC, "
                        "or on Debian or Ubuntu:\n  sudo apt-get install build-essential\n")
  endif()
endif()
