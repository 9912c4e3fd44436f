# The limited API, so that one build serves every later Python.
file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
add_library(native MODULE ${native_sources})
target_compile_definitions(native PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(native PRIVATE vramlet Python3::Module)
set_target_properties(native PROPERTIES PREFIX _ SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY vramlet
                      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/lib)

# With this folder of the build on PYTHONPATH, the package works without being installed.
file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     vramlet/*.py vramlet/*.pyi vramlet/*.cpp vramlet/py.typed)
foreach(name ${package_files})
  configure_file(${name} ${name} COPYONLY)
endforeach()
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/vramlet/*.h)
foreach(header ${headers})
  get_filename_component(name ${header} NAME)
  configure_file(${header} vramlet/include/vramlet/${name} COPYONLY)
endforeach()
set(package_library ${CMAKE_CURRENT_BINARY_DIR}/vramlet/lib/libvramlet.so.0)
add_custom_command(OUTPUT ${package_library} DEPENDS vramlet
                   COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:vramlet> ${package_library})
add_custom_target(package-library ALL DEPENDS ${package_library})

if(SKBUILD)
  install(TARGETS native DESTINATION vramlet)
  install(PROGRAMS ${package_library} DESTINATION vramlet/lib)
  install(FILES ${headers} DESTINATION vramlet/include/vramlet)
  # The command itself, with no launcher to start Python first. It is data and not a script, so that
  # its relative paths hold inside the wheel too, where auditwheel follows them.
  install(TARGETS command DESTINATION ${SKBUILD_DATA_DIR}/bin)
  # Users name the copies in lib in LD_PRELOAD. `pip install --target` drops that folder.
  foreach(folder lib libexec)
    install(TARGETS vramlet-preload vramlet-park DESTINATION ${SKBUILD_DATA_DIR}/${folder})
  endforeach()
  if(VRAMLET_BUNDLE)
    install(DIRECTORY ${VRAMLET_BUNDLE}/libraries/ DESTINATION ${SKBUILD_DATA_DIR}/libexec/vramlet)
    install(DIRECTORY ${VRAMLET_BUNDLE}/notices/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
  else()
    install_notices(${SKBUILD_METADATA_DIR}/licenses)
  endif()
endif()
