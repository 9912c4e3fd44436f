# What `cmake --install` puts where. No installed file names the prefix, so it can be moved.
# A wheel's layout is in python/CMakeLists.txt.
set(packaging ${PROJECT_SOURCE_DIR}/packaging)

# Whoever passes the binaries on owes these to the libraries that are built into them. Only
# Debian and its kin keep them in a known place.
function(install_notices destination)
  set(libraries ${XXHASH_INCLUDE}/xxhash.h ${JANSSON_LIBRARY} ${EVENT_LIBRARY} ${CURSES_LIBRARY}
                ${SQLITE_LIBRARY})
  set(packages libxxhash-dev libjansson-dev libevent-dev libncurses-dev libsqlite3-dev)
  foreach(library package IN ZIP_LISTS libraries packages)
    get_filename_component(notice /usr/share/doc/${package}/copyright REALPATH)
    string(REPLACE -dev .copyright name ${package})
    if(library MATCHES "^/usr/(lib|include)/.*\\.[ah]$" AND EXISTS ${notice})
      install(FILES ${notice} DESTINATION ${destination} RENAME ${name})
    endif()
  endforeach()
endfunction()

# The command and the preloads find each other by these ways. The command tries each of its own.
function(set_ways to_preloads to_command)
  list(JOIN to_preloads [[","]] to_preloads)
  set_property(SOURCE cli/preload_path.c APPEND PROPERTY COMPILE_DEFINITIONS PRELOAD_FOLDERS="${to_preloads}")
  set_property(SOURCE preload/auto/start_supervisor.c APPEND PROPERTY COMPILE_DEFINITIONS COMMAND_FOLDER="${to_command}")
endfunction()

if(SKBUILD)
  set_ways("../lib;../libexec" ../bin)
  if(VRAMLET_BUNDLE)
    # As DT_RPATH, which comes before the user's LD_LIBRARY_PATH.
    set_target_properties(command PROPERTIES INSTALL_RPATH $ORIGIN/../libexec/vramlet)
    target_link_options(command PRIVATE LINKER:--disable-new-dtags)
    target_sources(command PRIVATE ${packaging}/wheel/terminfo.c)
    target_link_options(command PRIVATE LINKER:--wrap=newterm)
  endif()
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The way from one folder of the prefix to another. If either was given whole, it cannot move.
function(find_way out from to)
  if(IS_ABSOLUTE "${to}")
    set(way "${to}")
  elseif(IS_ABSOLUTE "${from}")
    set(way "${CMAKE_INSTALL_PREFIX}/${to}")
  else()
    file(RELATIVE_PATH way "/prefix/${from}" "/prefix/${to}")
  endif()
  set(${out} "${way}" PARENT_SCOPE)
endfunction()

# Nothing links to the preloads, so they stay off the linker's path.
set(preload_folder ${CMAKE_INSTALL_LIBDIR}/vramlet)
find_way(way_to_preload ${CMAKE_INSTALL_BINDIR} ${preload_folder})
find_way(way_to_command ${preload_folder} ${CMAKE_INSTALL_BINDIR})
set_ways(${way_to_preload} ${way_to_command})
install(TARGETS command DESTINATION ${CMAKE_INSTALL_BINDIR})
install(TARGETS vramlet-preload vramlet-park DESTINATION ${preload_folder})
# It uses the preload beside it.
install(PROGRAMS ${packaging}/slurm/slurm-task-prolog DESTINATION ${preload_folder} OPTIONAL)

install(TARGETS vramlet EXPORT vramlet LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/vramlet DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

add_library(vramlet::vramlet ALIAS vramlet)
set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/vramlet)
install(EXPORT vramlet NAMESPACE vramlet:: FILE vramlet-targets.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(vramlet-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${packaging}/cmake/vramlet-config.cmake ${PROJECT_BINARY_DIR}/vramlet-config-version.cmake
        DESTINATION ${cmake_folder})

set(pkgconfig_folder ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
foreach(kind LIBDIR INCLUDEDIR)
  find_way(pc_${kind} ${pkgconfig_folder} ${CMAKE_INSTALL_${kind}})
  if(NOT IS_ABSOLUTE ${pc_${kind}})
    string(REGEX REPLACE "/$" "" pc_${kind} "\${pcfiledir}/${pc_${kind}}")
  endif()
endforeach()
configure_file(${packaging}/vramlet.pc.in vramlet.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/vramlet.pc DESTINATION ${pkgconfig_folder})

find_program(SCDOC scdoc)
if(SCDOC)
  add_custom_command(OUTPUT vramlet.1 DEPENDS ${packaging}/vramlet.1.scd
                     COMMAND ${SCDOC} < ${packaging}/vramlet.1.scd > vramlet.1)
  add_custom_target(man-page ALL DEPENDS vramlet.1)
  install(FILES ${PROJECT_BINARY_DIR}/vramlet.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
else()
  install(CODE "message(STATUS \"Leaving out the man page: the build found no scdoc\")")
endif()

set(data ${CMAKE_INSTALL_DATADIR})
install(FILES ${packaging}/completions/vramlet.bash DESTINATION ${data}/bash-completion/completions
        RENAME vramlet)
install(FILES ${packaging}/completions/vramlet.zsh DESTINATION ${data}/zsh/site-functions
        RENAME _vramlet)
install(FILES ${packaging}/completions/vramlet.fish DESTINATION ${data}/fish/vendor_completions.d)

# systemd reads lib, whatever the libraries' folder is called.
install(FILES ${packaging}/systemd/vramlet-serve.service DESTINATION lib/systemd/system)
install(FILES ${packaging}/systemd/tmpfiles.conf DESTINATION lib/tmpfiles.d RENAME vramlet.conf)
install(FILES ${packaging}/systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME vramlet.conf)

install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})
install_notices(${CMAKE_INSTALL_DOCDIR})
