# The kernel and weight tests for processors that the host is not. scripts/test-levels.sh drives this project.
cmake_minimum_required(VERSION 3.18)
project(pippin_levels LANGUAGES C)

option(SIMDE "Build AVX-512 and AVX-VNNI out of AVX2 instructions, and AMX out of plain C" OFF)
set(QEMU "" CACHE STRING "The emulator and its arguments")
set(CPUS "" CACHE STRING "A run for each, as <qemu's -cpu>:<the best level that it must offer>")

get_filename_component(root ../.. ABSOLUTE)
set(support ${root}/tests/c/support)
set(CMAKE_C_STANDARD 11)
add_compile_options(-O2 -ffp-contract=off -pthread -Wall -Wextra -Werror -Wno-missing-field-initializers)
add_compile_definitions(_GNU_SOURCE PIPPIN_VERSION_TEXT="" PIPPIN_TEST_DATA="${root}/tests/data")
include_directories(. ${root}/include ${root}/src ${root}/tests/c)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS ${root}/src/base/*.c ${root}/src/kernels/*.c
     ${root}/src/weights/*.c)
include(${root}/cmake/kernels.cmake)
if(SIMDE)
  set(emulated ${library_sources})
  list(FILTER emulated INCLUDE REGEX "/src/kernels/(avx512|avxvnni|amx)/")
  # Inlined into unrolled tiles, the emulation takes many minutes to compile.
  set(no_inlining -Og -fno-inline -DSIMDE_NO_INLINE -Dalways_inline=unused)
  set_source_files_properties(${emulated} PROPERTIES COMPILE_OPTIONS "${avx2};${no_inlining};-w;-Wno-psabi"
                                                     INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR}/simde)
  set_property(SOURCE ${root}/src/base/cpu.c APPEND PROPERTY COMPILE_DEFINITIONS pippin_cpu_supports=host_supports)
  list(APPEND library_sources simde/cpu.c simde/amx.c)
endif()
add_library(kernels STATIC ${library_sources} ${support}/check.c ${support}/matrices.c cmocka.c)
link_libraries(kernels -pthread m)

add_executable(best_level best_level.c)
file(GLOB test_sources CONFIGURE_DEPENDS ${root}/tests/c/kernels/test_*.c ${root}/tests/c/weights/test_*.c)
list(FILTER test_sources EXCLUDE REGEX "test_cache_file") # It is about the system, not about a level.
foreach(source ${test_sources})
  string(REGEX REPLACE "^.*/c/(.*)/test_(.*)\\.c$" "\\1_\\2" name ${source})
  add_executable(${name} ${source})
  list(APPEND tests ${name})
endforeach()

enable_testing()
foreach(entry ${CPUS})
  string(REPLACE ":" ";" entry ${entry})
  list(GET entry 0 cpu)
  list(GET entry 1 level)
  if(QEMU)
    set(runner ${QEMU} -cpu ${cpu})
  endif()
  add_test(NAME ${level}/best_level COMMAND ${runner} $<TARGET_FILE:best_level> ${level})
  foreach(name ${tests})
    add_test(NAME ${level}/${name} COMMAND ${runner} $<TARGET_FILE:${name}>)
  endforeach()
endforeach()
