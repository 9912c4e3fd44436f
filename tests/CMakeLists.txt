# The test driver. No program has it on its run path: LD_LIBRARY_PATH chooses it over the real one.
function(add_fake target library_name)
  add_library(${target} SHARED ${ARGN})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE Threads::Threads)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${library_name} SOVERSION 1
                        LIBRARY_OUTPUT_DIRECTORY driver)
endfunction()
file(GLOB fake_cuda_sources CONFIGURE_DEPENDS driver/*.c)
list(FILTER fake_cuda_sources EXCLUDE REGEX /nvml.c$)
add_fake(fake-cuda cuda ${fake_cuda_sources})
add_fake(fake-nvml nvidia-ml driver/nvml.c driver/books.c)

# Programs that the system tests drive.
foreach(target gpu_client gpu_client_linked)
  add_executable(${target} programs/gpu_client.c programs/gpu_routes.c programs/gpu_contents.c)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src .)
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
target_compile_definitions(gpu_client_linked PRIVATE LINKED)
target_link_libraries(gpu_client_linked PRIVATE fake-cuda)
set_target_properties(gpu_client_linked PROPERTIES SKIP_BUILD_RPATH ON)

add_executable(ledger_client programs/ledger_client.c)
target_link_libraries(ledger_client PRIVATE vramlet)

add_executable(torture programs/torture.c)
target_link_libraries(torture PRIVATE core)

foreach(increment 1 10)
  add_library(interposer${increment} SHARED programs/interposer.c)
  target_compile_definitions(interposer${increment} PRIVATE INCREMENT=${increment})
  target_link_libraries(interposer${increment} PRIVATE ${CMAKE_DL_LIBS})
  target_link_options(interposer${increment} PRIVATE LINKER:-Bsymbolic)
endforeach()
find_package(OpenMP REQUIRED COMPONENTS C)
add_executable(bystander programs/bystander.c)
target_link_libraries(bystander PRIVATE interposer1 interposer10 OpenMP::OpenMP_C ${CMAKE_DL_LIBS})
target_link_options(bystander PRIVATE LINKER:--no-as-needed)

find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_LIBRARY)
  message(FATAL_ERROR "The tests need cmocka (libcmocka-dev); -DVRAMLET_TESTS=OFF leaves them out")
endif()
# A copy goes with the build, for a GPU machine that has none.
get_filename_component(cmocka_file ${CMOCKA_LIBRARY} REALPATH)
configure_file(${cmocka_file} unit/libcmocka.so.0 COPYONLY)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/*.c)
list(FILTER unit_tests EXCLUDE REGEX "/(support|rig).c$")
add_library(unit-support STATIC unit/support.c unit/rig.c)
target_include_directories(unit-support PUBLIC .)
target_link_libraries(unit-support PUBLIC core ${CMOCKA_LIBRARY})
foreach(source ${unit_tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(unit-${name} ${source})
  target_link_libraries(unit-${name} PRIVATE unit-support)
  set_target_properties(unit-${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY unit
                        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
endforeach()
foreach(name conformance region heap heap_streams heap_faults copies pinned transfer_faults slots
        blocks kv kv_model)
  target_link_libraries(unit-${name} PRIVATE fake-cuda fake-nvml)
endforeach()
foreach(name heap_faults transfer_faults)
  target_link_options(unit-${name} PRIVATE "LINKER:--wrap=malloc,--wrap=calloc,--wrap=reallocarray")
endforeach()
target_link_options(unit-kv_model PRIVATE "LINKER:--wrap=calloc,--wrap=reallocarray")
target_link_options(unit-transfer_faults PRIVATE "LINKER:--wrap=pthread_create")
target_link_options(unit-failures PRIVATE "LINKER:--wrap=malloc,--wrap=calloc,--wrap=reallocarray"
                    "LINKER:--wrap=openat,--wrap=pwrite,--wrap=linkat,--wrap=renameat2"
                    "LINKER:--wrap=getdents64,--wrap=fchmod,--wrap=flock,--wrap=unlink")
