# Finds what the build needs. One error names all that is missing, since under pip each attempt
# is slow and its output long.
find_package(Threads REQUIRED)
# conda's compiler has a libc of its own, so it must not be given the system's libraries.
get_filename_component(compiler_prefix ${CMAKE_C_COMPILER}/../.. ABSOLUTE)
if(EXISTS ${compiler_prefix}/conda-meta)
  list(APPEND CMAKE_PREFIX_PATH ${compiler_prefix})
endif()
find_path(XXHASH_INCLUDE xxhash.h)
find_path(JANSSON_INCLUDE jansson.h)
# Static where possible: `vramlet run` starts sooner, and needs nothing installed beside it.
# NAMES_PER_DIR keeps the system's archive from winning over a conda environment's library.
find_library(JANSSON_LIBRARY NAMES libjansson.a jansson NAMES_PER_DIR)
find_path(SQLITE_INCLUDE sqlite3.h)
find_library(SQLITE_LIBRARY NAMES libsqlite3.a sqlite3 NAMES_PER_DIR)
find_path(EVENT_INCLUDE event2/http.h)
find_library(EVENT_LIBRARY NAMES libevent.a event NAMES_PER_DIR)
find_path(CURSES_INCLUDE curses.h PATH_SUFFIXES ncursesw)
find_library(CURSES_LIBRARY NAMES libncursesw.a ncursesw NAMES_PER_DIR)
# Some systems have it inside ncursesw.
find_library(TERMINFO_LIBRARY NAMES libtinfo.a tinfow tinfo NAMES_PER_DIR)

set(missing_parts "")
set(missing_packages "")
# The further arguments name the variables that show it to be there.
function(need part package)
  foreach(variable ${ARGN})
    if(NOT ${variable})
      set(missing_parts ${missing_parts} ${part} PARENT_SCOPE)
      set(missing_packages ${missing_packages} ${package} PARENT_SCOPE)
    endif()
  endforeach()
endfunction()

need(xxHash libxxhash-dev XXHASH_INCLUDE)
need(Jansson libjansson-dev JANSSON_INCLUDE JANSSON_LIBRARY)
need(libevent libevent-dev EVENT_INCLUDE EVENT_LIBRARY)
need(ncursesw libncurses-dev CURSES_INCLUDE CURSES_LIBRARY)
need(SQLite libsqlite3-dev SQLITE_INCLUDE SQLITE_LIBRARY)
if(VRAMLET_PYTHON)
  find_package(Python3 3.10 COMPONENTS Interpreter Development.Module)
  need("Python 3.10 or later" python3-dev Python3_FOUND)
endif()

if(missing_packages)
  list(JOIN missing_parts ", " missing_parts)
  list(JOIN missing_packages " " missing_packages)
  stop_for_missing("the development files of ${missing_parts}" "${missing_packages}")
endif()
