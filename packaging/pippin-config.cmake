# find_package(pippin) gives the targets pippin::pippin, which is shared, and pippin::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/pippin-targets.cmake")
