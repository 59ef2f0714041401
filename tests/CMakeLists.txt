pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS c/support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC c)
target_compile_definitions(test_support PUBLIC PIPPIN_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(test_support PUBLIC pippin PkgConfig::CMOCKA)

# What ctest runs, without the command, the examples and the probes.
add_custom_target(c_tests)

# c/ mirrors src/, cli/ and server/. c/tasks/decide/test_plan.c becomes the test tasks_decide_plan.
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} c/test_*.c)
foreach(source ${test_sources})
  string(REGEX REPLACE "^c/(.*)/test_(.*)\\.c$" "\\1_\\2" name ${source})
  string(REPLACE "/" "_" name ${name})
  if(APPLE AND name MATCHES "_allocations$")
    continue() # See c/support/allocations.h.
  endif()
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  if(name MATCHES "_allocations$")
    foreach(function malloc calloc realloc aligned_alloc strdup strndup mmap64)
      target_link_options(${name} PRIVATE LINKER:--wrap=${function})
    endforeach()
  endif()
  if(name MATCHES "^server_")
    target_link_libraries(${name} PRIVATE pippin_server)
  endif()
  add_dependencies(c_tests ${name})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

add_subdirectory(fuzz)

# Probes let the Python tests put a part of the library beside its oracle.
file(GLOB probe_sources CONFIGURE_DEPENDS probes/*.c)
foreach(source ${probe_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(probe_${name} ${source})
  target_link_libraries(probe_${name} PRIVATE pippin)
endforeach()
target_link_libraries(probe_graph PRIVATE test_support)

# Counts calls to Vulkan, and acts out its faults.
if(EXISTS ${PROJECT_BINARY_DIR}/vulkan/vulkan AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_library(vulkan_spy MODULE spy/vulkan.c)
  target_include_directories(vulkan_spy SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/vulkan)
  target_link_libraries(vulkan_spy PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(vulkan_spy PROPERTIES OUTPUT_NAME vulkan SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY spy)
endif()

# The command's table reader needs only src/base, and is tested without the command.
file(GLOB table_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cli/tables/*.c)
add_library(tables STATIC ${table_sources})
target_include_directories(tables PUBLIC ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(tables PUBLIC pippin)
foreach(target probe_table cli_tables_reader cli_tables_allocations)
  if(TARGET ${target})
    target_link_libraries(${target} PRIVATE tables)
  endif()
endforeach()

# The command and a probe under ThreadSanitizer. All is instrumented but the SIMD tiles, which start no threads and
# would take minutes to compile, and the Vulkan back end; the linker takes those from the library.
if(NOT PIPPIN_SANITIZE)
  set(shared_sources ${library_sources})
  list(FILTER shared_sources EXCLUDE REGEX "/src/kernels/(avx|amx|neon|i8mm)[^/]*/|/backends/(backends|vulkan/)|\\.h$")
  add_library(tsan_objects OBJECT EXCLUDE_FROM_ALL ${shared_sources})
  target_compile_definitions(tsan_objects PUBLIC PIPPIN_VERSION_TEXT="${PROJECT_VERSION}")
  target_compile_options(tsan_objects PUBLIC -fsanitize=thread -g1 -Og)
  target_link_options(tsan_objects PUBLIC -fsanitize=thread)
  target_link_libraries(tsan_objects PUBLIC pippin)
  add_executable(probe_sequence_tsan EXCLUDE_FROM_ALL probes/sequence.c)
  target_link_libraries(probe_sequence_tsan PRIVATE tsan_objects)
  add_executable(pippin_tsan EXCLUDE_FROM_ALL ${command_sources} ${server_sources})
  target_include_directories(pippin_tsan PRIVATE ../cli)
  target_link_libraries(pippin_tsan PRIVATE tsan_objects pippin_server PkgConfig::COMMAND_DEPS)
  add_executable(cache_file_tsan EXCLUDE_FROM_ALL c/weights/test_cache_file.c c/support/check.c)
  target_include_directories(cache_file_tsan PRIVATE c)
  target_link_libraries(cache_file_tsan PRIVATE tsan_objects PkgConfig::CMOCKA)
  add_dependencies(pippin_tsan probe_sequence_tsan cache_file_tsan)
  set_target_properties(tsan_objects probe_sequence_tsan cache_file_tsan pippin_tsan
                        PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
