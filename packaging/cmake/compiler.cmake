function(stop_for_missing what packages)
  message(FATAL_ERROR "vramlet needs ${what}. With no root, use conda and vramlet's environment.yml:\n"
                      "  conda env create --file environment.yml && conda activate vramlet\n"
                      "Or, on Debian or Ubuntu:\n  sudo apt-get install ${packages}\n")
endfunction()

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
    stop_for_missing("a C compiler, and there is no ${compilers}. CC may name one" build-essential)
  endif()
endif()
