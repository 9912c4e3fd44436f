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
add_fake(fake-nvml nvidia-ml driver/nvml.c driver/hardware.c)

# Programs that the system tests drive.
set(client_sources programs/gpu_client.c programs/gpu_routes.c programs/gpu_contents.c
    programs/gpu_kernels.c programs/gpu_cards.c programs/gpu_pools.c programs/gpu_ipc.c)
foreach(target gpu_client gpu_client_linked)
  add_executable(${target} ${client_sources})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src .)
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()

# Static, so that no preload enters them. That rules out a sanitizer.
add_executable(graphics_client programs/graphics_client.c driver/hardware.c)
target_include_directories(graphics_client PRIVATE ${PROJECT_SOURCE_DIR}/src .)
add_executable(without_preload programs/without_preload.c)
foreach(target graphics_client without_preload)
  target_compile_options(${target} PRIVATE -fno-sanitize=all)
  target_link_options(${target} PRIVATE -static -pthread -fno-sanitize=all)
endforeach()
add_executable(spawner programs/spawner.c)

add_executable(deep_host programs/deep_host.c)
target_link_libraries(deep_host PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(deep_host PROPERTIES ENABLE_EXPORTS ON BUILD_RPATH $ORIGIN)
foreach(target deep_plugin deep_plugin_linked)
  add_library(${target} MODULE programs/deep_plugin.c ${client_sources})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src .)
  target_compile_definitions(${target} PRIVATE main=client_main)
  target_compile_options(${target} PRIVATE -Wno-missing-prototypes -fsemantic-interposition)
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
foreach(target gpu_client_linked deep_plugin_linked)
  target_compile_definitions(${target} PRIVATE LINKED)
  target_link_libraries(${target} PRIVATE fake-cuda)
  set_target_properties(${target} PROPERTIES SKIP_BUILD_RPATH ON)
endforeach()

# It has PyTorch's name, by which the preload knows a caller that asks again.
add_library(c10_cuda MODULE programs/caching_allocator.c)
target_include_directories(c10_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(c10_cuda PRIVATE ${CMAKE_DL_LIBS})

add_executable(ledger_client programs/ledger_client.c)
target_link_libraries(ledger_client PRIVATE vramlet)

add_library(slow_parent MODULE programs/slow_parent.c)
target_link_libraries(slow_parent PRIVATE Threads::Threads)
# It also enters programs that have no sanitizer's run time.
target_compile_options(slow_parent PRIVATE -fno-sanitize=all)
target_link_options(slow_parent PRIVATE -fno-sanitize=all)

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

file(GLOB simulator_sources CONFIGURE_DEPENDS simulator/*.c)
add_executable(simulator ${simulator_sources})
target_link_libraries(simulator PRIVATE core)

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
# cmocka 2 deprecates assert_in_range, and cmocka 1 has nothing else.
target_compile_options(unit-support PUBLIC -Wno-deprecated-declarations)
target_link_libraries(unit-support PUBLIC core ${CMOCKA_LIBRARY})
foreach(source ${unit_tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(unit-${name} ${source})
  target_link_libraries(unit-${name} PRIVATE unit-support)
  set_target_properties(unit-${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY unit
                        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
endforeach()
foreach(name conformance region heap heap_streams heap_foreign heap_faults copies pinned transfer_faults slots
        blocks kv kv_model growth swap pieces waiting)
  target_link_libraries(unit-${name} PRIVATE fake-cuda fake-nvml)
endforeach()

# The allocators once more, with a call in each basic block, so that a test can count their work.
file(GLOB counted_sources CONFIGURE_DEPENDS ../src/heap/*.c ../src/region/*.c ../src/base/tree.c
     ../src/vmm/table.c ../src/transfer/pinned.c ../src/transfer/suballocator.c)
add_library(counted OBJECT ${counted_sources})
target_link_libraries(counted PRIVATE core)
target_compile_options(counted PRIVATE -fsanitize-coverage=trace-pc -U_FORTIFY_SOURCE)
target_link_libraries(unit-growth PRIVATE counted)
target_link_options(unit-growth PRIVATE LINKER:--wrap=memmove)

# clang-tidy would check their sources once more for each.
set_target_properties(counted deep_plugin_linked PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# The linker sends each call that faults/calls.c names there.
add_library(unit-faults STATIC unit/faults/calls.c unit/faults/sweep.c)
target_link_libraries(unit-faults PUBLIC unit-support)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS unit/faults/calls.c)
file(READ unit/faults/calls.c calls)
string(REGEX MATCHALL "\n(FAILS|WRAPPER)\\([a-z0-9_]+" calls "${calls}")
list(TRANSFORM calls REPLACE ".*\\(" LINKER:--wrap=)
target_link_options(unit-faults INTERFACE ${calls})
foreach(name failures heap_faults transfer_faults kv_model first_use swap_file)
  target_link_libraries(unit-${name} PRIVATE unit-faults)
endforeach()
foreach(name ledger_sweep memory_sweep ipc_sweep)
  target_link_libraries(unit-${name} PRIVATE unit-faults fake-cuda fake-nvml)
endforeach()
target_link_options(unit-wall_clock PRIVATE LINKER:--wrap=clock_gettime,--wrap=time,--wrap=fchmod)
