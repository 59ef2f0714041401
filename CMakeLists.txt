cmake_minimum_required(VERSION 3.20)
project(pippin VERSION 0.1.0 LANGUAGES C DESCRIPTION "Converts, runs and checks Core ML language models on any CPU")

option(PIPPIN_TESTS "Build the C tests (needs cmocka)" OFF)
option(PIPPIN_WERROR "Treat warnings as errors" OFF)
option(PIPPIN_FUZZ "With the tests, build the libFuzzer program (needs Clang)" OFF)
option(PIPPIN_COVERAGE "Count the lines that run, for gcov" OFF)
set(PIPPIN_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# No contraction: a sum must round the same way in every loop that the compiler makes of it.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wno-missing-field-initializers)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
if(PIPPIN_WERROR)
  add_compile_options(-Werror)
endif()
if(PIPPIN_SANITIZE)
  # Unrolled and then instrumented, one file of kernels takes minutes to compile.
  add_compile_options(-fsanitize=${PIPPIN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1 -Og)
  add_link_options(-fsanitize=${PIPPIN_SANITIZE})
  if(PIPPIN_SANITIZE MATCHES "address" AND CMAKE_C_COMPILER_ID MATCHES "Clang")
    add_compile_definitions(__SANITIZE_ADDRESS__=1) # As GCC does.
  endif()
endif()
if(PIPPIN_COVERAGE)
  add_compile_options(-fprofile-arcs -ftest-coverage -fprofile-update=atomic -Og)
  add_link_options(--coverage)
endif()
if(PIPPIN_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(ENGINE_DEPS REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc libcrypto yaml-0.1 zlib)
find_package(Iconv REQUIRED)
if(NOT Iconv_IS_BUILT_IN) # As on macOS.
  target_link_libraries(PkgConfig::ENGINE_DEPS INTERFACE Iconv::Iconv)
  list(APPEND ENGINE_DEPS_LDFLAGS -liconv)
endif()
if(CMAKE_DL_LIBS) # Vulkan's loader is opened at run time.
  target_link_libraries(PkgConfig::ENGINE_DEPS INTERFACE ${CMAKE_DL_LIBS})
  list(APPEND ENGINE_DEPS_LDFLAGS -l${CMAKE_DL_LIBS})
endif()
pkg_check_modules(COMMAND_DEPS REQUIRED IMPORTED_TARGET libcurl libedit)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
include(cmake/kernels.cmake)
include(cmake/vulkan.cmake)
include(cmake/examples.cmake)
add_library(pippin STATIC ${library_sources})
target_include_directories(pippin PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                         $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
target_compile_definitions(pippin PRIVATE PIPPIN_VERSION_TEXT="${PROJECT_VERSION}")
target_link_libraries(pippin PUBLIC $<BUILD_INTERFACE:PkgConfig::ENGINE_DEPS>
                                    "$<INSTALL_INTERFACE:${ENGINE_DEPS_LDFLAGS}>" Threads::Threads m)

# The same objects again. Hidden visibility leaves only the PIPPIN_API functions exported.
add_library(pippin_shared SHARED $<TARGET_OBJECTS:pippin>)
set_target_properties(pippin_shared PROPERTIES OUTPUT_NAME pippin VERSION ${PROJECT_VERSION} SOVERSION 0)
target_link_libraries(pippin_shared PRIVATE PkgConfig::ENGINE_DEPS Threads::Threads m)
add_dependencies(pippin_shared pippin)

include(cmake/server.cmake)

file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS cli/*.c)
if(command_sources)
  add_executable(pippin_command ${command_sources})
  set_target_properties(pippin_command PROPERTIES OUTPUT_NAME pippin)
  target_include_directories(pippin_command PRIVATE cli)
  target_link_libraries(pippin_command PRIVATE pippin_server PkgConfig::COMMAND_DEPS)
endif()

file(GLOB example_sources CONFIGURE_DEPENDS examples/*.c)
foreach(source ${example_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE pippin)
endforeach()

if(SKBUILD)
  include(cmake/wheel.cmake)
else()
  include(cmake/install.cmake)
endif()

if(PIPPIN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
